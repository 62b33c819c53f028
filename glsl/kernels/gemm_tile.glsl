// What the two product kernels share. A work group computes TILE_ROWS rows by TILE_TEXELS texels of columns, and each
// invocation ROWS_EACH by TEXELS_EACH of them, a whole set of lanes apart so that neighbours touch neighbouring memory.
// Where results are too few to fill the device, SPLIT invocations share each sum.
layout(local_size_x = GROUP) in;

#define TILE_ROWS (ROWS_EACH * ROW_LANES)
#define TILE_TEXELS (TEXELS_EACH * TEXEL_LANES)
#define LANES (ROW_LANES * TEXEL_LANES)

int group, first_row, first_texel;
vec4 sums[ROWS_EACH * TEXELS_EACH];

int row_lane(int lane) { return ROWS_ADJACENT == 1 ? remainder(lane, ROW_LANES) : quotient(lane, TEXEL_LANES); }
int texel_lane(int lane) { return ROWS_ADJACENT == 1 ? quotient(lane, ROW_LANES) : remainder(lane, TEXEL_LANES); }

// False for the spare work groups that round up a dispatch.
bool find_tile() {
    int number = group_number();
    first_texel = remainder(number, COLUMN_TILES) * TILE_TEXELS;
    first_row = remainder(quotient(number, COLUMN_TILES), ROW_TILES) * TILE_ROWS;
    group = quotient(number, COLUMN_TILES * ROW_TILES);
    UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
        sums[i] = vec4(0.0);
    }
    return group < GROUPS;
}

void store_sum(int lane, int index, vec4 sum) {
    int row = first_row + row_lane(lane) + quotient(index, TEXELS_EACH) * ROW_LANES;
    int texel = first_texel + texel_lane(lane) + remainder(index, TEXELS_EACH) * TEXEL_LANES;
    if (row < ROWS && texel < TEXELS) store(group, row, texel, sum);
}

#if SPLIT > 1
#define BATCH (ROWS_EACH * TEXELS_EACH < 1024 / GROUP ? ROWS_EACH * TEXELS_EACH : 1024 / GROUP)
shared vec4 partials[BATCH * GROUP];
#endif

void store_sums() {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
#if SPLIT == 1
        store_sum(self, i, sums[i]);
#else
        partials[i % BATCH * GROUP + self] = sums[i];
        if (i % BATCH == BATCH - 1) {
            barrier();
            for (int job = self; job < BATCH * LANES; job += GROUP) {
                int lane = remainder(job, LANES), index = quotient(job, LANES);
                vec4 sum = vec4(0.0);
                for (int part = 0; part < SPLIT; part++) sum += partials[index * GROUP + part * LANES + lane];
                store_sum(lane, i - i % BATCH + index, sum);
            }
            if (i + 1 < ROWS_EACH * TEXELS_EACH) barrier();
        }
#endif
    }
}
