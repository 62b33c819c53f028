// For large products: the work group stages DEPTH texels of the sum in shared memory, and fetches the next ones into
// registers while it multiplies. For a convolution this is implicit GEMM: load_a gathers the patches.
#if HALF == 1
#define VALUE f16vec4
#else
#define VALUE vec4
#endif
#define A_PITCH (TILE_ROWS + (ROWS_ADJACENT == 1 ? 0 : DEPTH < 8 ? 8 / DEPTH : 1))  // spreads stores over the banks
#define STEPS (TAPS * QUADS)

shared VALUE tile_a[DEPTH * A_PITCH];
shared VALUE tile_b[DEPTH * 4 * TILE_TEXELS];
VALUE next_a[A_LOADS], next_b[B_LOADS];

int a_row(int job) { return ROWS_ADJACENT == 1 ? remainder(job, TILE_ROWS) : quotient(job, DEPTH); }
int a_step(int job) { return ROWS_ADJACENT == 1 ? quotient(job, TILE_ROWS) : remainder(job, DEPTH); }
int tap_of(int step) { return SINGLE_TAP == 1 ? 0 : remainder(step, TAPS); }
int quad_of(int step) { return SINGLE_TAP == 1 ? step : quotient(step, TAPS); }

void fetch_next(int first_step) {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        int job = self + i * GROUP, step = first_step + a_step(job);
        int row = min(first_row + a_row(job), ROWS - 1);
        bool wanted = STEPS % DEPTH == 0 || step < STEPS;
        if ((i + 1) * GROUP <= DEPTH * TILE_ROWS || job < DEPTH * TILE_ROWS) {
            next_a[i] = VALUE(wanted ? load_a(group, row, tap_of(step), quad_of(step)) : vec4(0.0));
        }
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        int job = self + i * GROUP, k = quotient(job, TILE_TEXELS), step = first_step + (k >> 2);
        int texel = min(first_texel + remainder(job, TILE_TEXELS), TEXELS - 1);
        bool wanted = STEPS % DEPTH == 0 || step < STEPS;
        if ((i + 1) * GROUP <= DEPTH * 4 * TILE_TEXELS || job < DEPTH * 4 * TILE_TEXELS) {
            next_b[i] = VALUE(wanted ? load_b(group, tap_of(step), quad_of(step), k & 3, texel) : vec4(0.0));
        }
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
    fetch_next(0);
    for (int first_step = 0; first_step < STEPS; first_step += DEPTH) {
        stage_next();
        barrier();
        if (first_step + DEPTH < STEPS) fetch_next(first_step + DEPTH);
#if HALF == 1
#define RUNNING short_sums  // only one stage is summed in 16 bits
        VALUE short_sums[ROWS_EACH * TEXELS_EACH];
        UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
            short_sums[i] = VALUE(0.0);
        }
#else
#define RUNNING sums
#endif
        UNROLL for (int step = 0; step < DEPTH / SPLIT; step++) {
            VALUE a[ROWS_EACH];
            UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                a[i] = tile_a[own_a + step * SPLIT * A_PITCH + i * ROW_LANES];
            }
            UNROLL for (int k = 0; k < 4; k++) {
                UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                    VALUE b = tile_b[own_b + (step * SPLIT * 4 + k) * TILE_TEXELS + j * TEXEL_LANES];
                    UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                        RUNNING[i * TEXELS_EACH + j] += b * a[i][k];
                    }
                }
            }
        }
#if HALF == 1
        UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
            sums[i] += vec4(short_sums[i]);
        }
#endif
        barrier();
    }
    store_sums();
}
