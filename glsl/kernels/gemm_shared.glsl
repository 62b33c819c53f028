// For large products: the work group stages DEPTH texels of the sum in shared memory, and fetches the next ones into
// registers while it multiplies. For a convolution this is implicit GEMM: load_a gathers the patches.
#define A_PITCH (TILE_ROWS + (ROWS_ADJACENT == 1 ? 0 : DEPTH < 8 ? 8 / DEPTH : 1))  // spreads stores over the banks
#define STEPS (TAPS * QUADS)
#define HALF_STEPS (16 * SPLIT < DEPTH ? DEPTH : 16 * SPLIT)  // 64 terms are summed in 16 bits, and those sums in 32

shared VALUE tile_a[DEPTH * A_PITCH];
shared VALUE tile_b[DEPTH * 4 * TILE_TEXELS];
VALUE next_a[A_LOADS], next_b[B_LOADS];

int a_row(int job) { return ROWS_ADJACENT == 1 ? remainder(job, TILE_ROWS) : quotient(job, DEPTH); }
int a_step(int job) { return ROWS_ADJACENT == 1 ? quotient(job, TILE_ROWS) : remainder(job, DEPTH); }
int tap_of(int step) { return SINGLE_TAP == 1 ? 0 : remainder(step, TAPS); }
int quad_of(int step) { return SINGLE_TAP == 1 ? step : quotient(step, TAPS); }

// No branches: the driver would wait for a load before leaving one, and the point is to multiply meanwhile.
void fetch_next(int first_step) {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        int job = min(self + i * GROUP, DEPTH * TILE_ROWS - 1), step = first_step + a_step(job), last = min(step, STEPS - 1);
        vec4 value = load_a(group, min(first_row + a_row(job), ROWS - 1), tap_of(last), quad_of(last));
        next_a[i] = VALUE(mix(vec4(0.0), value, bvec4(STEPS % DEPTH == 0 || step < STEPS)));
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        int job = min(self + i * GROUP, DEPTH * 4 * TILE_TEXELS - 1), k = quotient(job, TILE_TEXELS);
        int step = first_step + (k >> 2), last = min(step, STEPS - 1);
        int texel = min(first_texel + remainder(job, TILE_TEXELS), TEXELS - 1);
        vec4 value = load_b(group, tap_of(last), quad_of(last), k & 3, texel);
        next_b[i] = VALUE(mix(vec4(0.0), value, bvec4(STEPS % DEPTH == 0 || step < STEPS)));
    }
}

void stage_next() {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        int job = self + i * GROUP;
        if ((i + 1) * GROUP <= DEPTH * TILE_ROWS || job < DEPTH * TILE_ROWS) {
            tile_a[a_step(job) * A_PITCH + a_row(job)] = next_a[i];
        }
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        int job = self + i * GROUP;
        if ((i + 1) * GROUP <= DEPTH * 4 * TILE_TEXELS || job < DEPTH * 4 * TILE_TEXELS) tile_b[job] = next_b[i];
    }
}

void main() {
    if (!find_tile()) return;
    int self = int(gl_LocalInvocationIndex), lane = remainder(self, LANES), part = SPLIT == 1 ? 0 : quotient(self, LANES);
    int own_a = part * A_PITCH + row_lane(lane), own_b = part * 4 * TILE_TEXELS + texel_lane(lane);
    VALUE running[ROWS_EACH * TEXELS_EACH];
    if (PREFETCH > 0) fetch_next(0);
    for (int block = 0; block < STEPS; block += HALF == 1 ? HALF_STEPS : STEPS) {
        UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
            running[i] = VALUE(0.0);
        }
        for (int first_step = block; first_step < (HALF == 1 ? min(block + HALF_STEPS, STEPS) : STEPS); first_step += DEPTH) {
            if (PREFETCH == 0) fetch_next(first_step);
            stage_next();
            if (PREFETCH == 1) fetch_next(first_step + DEPTH);
            barrier();
            if (PREFETCH == 2) fetch_next(first_step + DEPTH);
            UNROLL for (int step = 0; step < DEPTH / SPLIT; step++) {
                VALUE a[ROWS_EACH];
                UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                    a[i] = tile_a[own_a + step * SPLIT * A_PITCH + i * ROW_LANES];
                }
                UNROLL for (int k = 0; k < 4; k++) {
                    UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                        VALUE b = tile_b[own_b + (step * SPLIT * 4 + k) * TILE_TEXELS + j * TEXEL_LANES];
                        UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                            running[i * TEXELS_EACH + j] += b * FACTOR(a[i], k);
                        }
                    }
                }
            }
            barrier();
        }
        UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
            sums[i] = HALF == 1 ? sums[i] + vec4(running[i]) : vec4(running[i]);
        }
    }
    store_sums();
}
