// Fetches the next DEPTH texels of the sum, for a whole tile, into the registers of a work group. A job is one texel.
#define STEPS (TAPS * QUADS)
#define A_JOBS (DEPTH * TILE_ROWS)
#define B_JOBS (DEPTH * 4 * TILE_TEXELS)

VALUE next_a[A_LOADS], next_b[B_LOADS];

int a_step(int job) { return ROWS_ADJACENT == 1 ? quotient(job, TILE_ROWS) : remainder(job, DEPTH); }
int a_line(int job) { return ROWS_ADJACENT == 1 ? remainder(job, TILE_ROWS) : quotient(job, DEPTH); }
int a_row(int job);  // the kernel may stage its lines in another order

int tap_of(int step) { return SINGLE_TAP == 1 ? 0 : remainder(step, TAPS); }
int quad_of(int step) { return SINGLE_TAP == 1 ? step : quotient(step, TAPS); }
int within_sum(int step) { return STEPS % DEPTH == 0 ? step : min(step, STEPS - 1); }

VALUE unless_past_end(int step, vec4 value) {
    return VALUE(mix(vec4(0.0), value, bvec4(STEPS % DEPTH == 0 || step < STEPS)));
}

// No branches: the driver would wait for a load before leaving one, and the point is to multiply meanwhile.
void fetch_next(int first_step) {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        int job = min(self + i * GROUP, A_JOBS - 1), step = first_step + a_step(job), last = within_sum(step);
        int row = min(first_row + a_row(job), ROWS - 1);
        next_a[i] = unless_past_end(step, load_a(group, row, tap_of(last), quad_of(last)));
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        int job = min(self + i * GROUP, B_JOBS - 1), k = quotient(job, TILE_TEXELS);
        int step = first_step + (k >> 2), last = within_sum(step);
        int texel = min(first_texel + remainder(job, TILE_TEXELS), TEXELS - 1);
        next_b[i] = unless_past_end(step, load_b(group, tap_of(last), quad_of(last), k & 3, texel));
    }
}
// For large products: the work group stages DEPTH texels of the sum in shared memory, and fetches the next ones into
// registers while it multiplies. For a convolution this is implicit GEMM: load_a gathers the patches.
#define HALF_STEPS (16 * SPLIT < DEPTH ? DEPTH : 16 * SPLIT)  // 64 terms are summed in 16 bits, and those sums in 32

shared VALUE tile_b[B_JOBS];
VALUE running[ROWS_EACH * TEXELS_EACH];

#if PLANAR == 1
// A plane for each k, with four of an invocation's rows side by side: holding one k at a time takes fewer registers.
#define A_PITCH (TILE_ROWS + 4 - 4 * ROWS_ADJACENT)
shared float tile_a[4 * DEPTH * A_PITCH];

int a_row(int job) {
    int line = a_line(job);
    if (ROWS_ADJACENT == 1) return line;
    return (quotient(line, 4 * ROW_LANES) * 4 + (line & 3)) * ROW_LANES + remainder(line >> 2, ROW_LANES);
}

void put_a(int job, vec4 value) {
    int line = a_line(job), own = quotient(line, ROW_LANES);
    int place = ROWS_ADJACENT == 1 ? ((own >> 2) * ROW_LANES + remainder(line, ROW_LANES)) * 4 + (own & 3) : line;
    UNROLL for (int k = 0; k < 4; k++) {
        tile_a[(a_step(job) * 4 + k) * A_PITCH + place] = value[k];
    }
}
#define GET_A(at, i, k) tile_a[(at << 2) + (k * A_PITCH + i / 4 * 4 * ROW_LANES + i % 4)]
#else
#define A_PITCH (TILE_ROWS + (ROWS_ADJACENT == 1 ? 0 : DEPTH < 8 ? 8 / DEPTH : 1))  // spreads stores over the banks
shared VALUE tile_a[DEPTH * A_PITCH];

int a_row(int job) { return a_line(job); }
void put_a(int job, VALUE value) { tile_a[a_step(job) * A_PITCH + a_line(job)] = value; }
#define GET_A(at, i, k) FACTOR(texels[i], k)
#endif

void stage_next() {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        if ((i + 1) * GROUP <= A_JOBS || self + i * GROUP < A_JOBS) put_a(self + i * GROUP, next_a[i]);
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        if ((i + 1) * GROUP <= B_JOBS || self + i * GROUP < B_JOBS) tile_b[self + i * GROUP] = next_b[i];
    }
}

// One staged texel of the sum. The order snakes, so that each product keeps an operand of the one before: reading
// registers is what bounds this loop.
void multiply(int own_a, int own_b, int step) {
    int at = own_a + step * A_PITCH;
#if PLANAR == 0
    VALUE texels[ROWS_EACH];
    UNROLL for (int i = 0; i < ROWS_EACH; i++) {
        texels[i] = tile_a[at + i * ROW_LANES];
    }
#endif
    UNROLL for (int k = 0; k < 4; k++) {
        TERM a[ROWS_EACH];
        VALUE b[TEXELS_EACH];
        UNROLL for (int i = 0; i < ROWS_EACH; i++) {
            a[i] = GET_A(at, i, k);
        }
        UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
            b[j] = tile_b[own_b + (step * 4 + k) * TILE_TEXELS + j * TEXEL_LANES];
        }
        UNROLL for (int i = 0; i < ROWS_EACH; i++) {
            UNROLL for (int turn = 0; turn < TEXELS_EACH; turn++) {
                const int j = i % 2 == 0 ? turn : TEXELS_EACH - 1 - turn;
                running[i * TEXELS_EACH + j] += b[j] * a[i];
            }
        }
    }
}

void main() {
    if (!find_tile()) return;
    int self = int(gl_LocalInvocationIndex), lane = remainder(self, LANES);
    int part = SPLIT == 1 ? 0 : quotient(self, LANES);
    int own_a = part * A_PITCH + row_lane(lane), own_b = part * 4 * TILE_TEXELS + texel_lane(lane);
    fetch_next(0);
#if HALF == 1
    for (int block = 0; block < STEPS; block += HALF_STEPS) {
        int end = min(block + HALF_STEPS, STEPS);
#else
    {
        int block = 0, end = STEPS;
#endif
        UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
            running[i] = VALUE(0.0);
        }
        for (int first_step = block; first_step < end; first_step += DEPTH) {
            stage_next();
            synchronize();
            fetch_next(first_step + DEPTH < STEPS ? first_step + DEPTH : 0);
#if ROLLED == 1
            for (int step = 0; step < not_unrolled(DEPTH); step += SPLIT) multiply(own_a, own_b, step);
#else
            UNROLL for (int step = 0; step < DEPTH / SPLIT; step++) {
                multiply(own_a, own_b, step * SPLIT);
            }
#endif
            synchronize();
        }
        UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
            sums[i] = HALF == 1 ? sums[i] + widened(running[i]) : widened(running[i]);
        }
    }
    store_sums();
}
