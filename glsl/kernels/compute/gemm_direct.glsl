// For small images and skinny matrices: operands come straight from the cache, with no barrier in the loop.
void main() {
    if (!find_tile()) return;
    int self = int(gl_LocalInvocationIndex), lane = remainder(self, LANES);
    int row = first_row + row_lane(lane), texel = first_texel + texel_lane(lane);
    for (int step = quotient(self, LANES); step < (ROLLED == 1 ? TAPS * QUADS : QUADS); step += SPLIT) {
        UNROLL for (int unrolled = 0; unrolled < UNROLLED_TAPS; unrolled++) {
            int tap = ROLLED == 1 && SINGLE_TAP == 0 ? remainder(step, TAPS) : unrolled;
            int quad = ROLLED == 1 && SINGLE_TAP == 0 ? quotient(step, TAPS) : step;
            vec4 a[ROWS_EACH];
            UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                a[i] = load_a(group, min(row + i * ROW_LANES, ROWS - 1), tap, quad);
            }
            UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                mat4 b = load_b(group, tap, quad, min(texel + j * TEXEL_LANES, TEXELS - 1));
                UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                    UNROLL for (int k = 0; k < 4; k++) {
                        sums[i * TEXELS_EACH + j] += b[k] * a[i][k];
                    }
                }
            }
        }
    }
    store_sums();
}
