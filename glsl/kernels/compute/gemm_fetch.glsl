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
