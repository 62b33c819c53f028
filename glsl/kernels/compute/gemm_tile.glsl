// What the two product kernels share. A work group computes TILE_ROWS rows by TILE_TEXELS texels of columns, and each
// invocation ROWS_EACH by TEXELS_EACH of them, a whole set of lanes apart so that neighbours touch neighbouring memory.
// Where results are too few to fill the device, SPLIT invocations share each sum.
layout(local_size_x = GROUP) in;

#define TILE_ROWS (ROWS_EACH * ROW_LANES)
#define TILE_TEXELS (TEXELS_EACH * TEXEL_LANES)
#define LANES (ROW_LANES * TEXEL_LANES)

int group, first_row, first_texel;
vec4 sums[ROWS_EACH * TEXELS_EACH];

#define WIDTH (ROWS_ADJACENT == 1 ? ROW_LANES : TEXEL_LANES)
#ifdef DEPTH
#define SPREAD(lane) interleaved(lane, WIDTH, LANES / WIDTH)
#else
#define SPREAD(lane) ivec2(remainder(lane, WIDTH), quotient(lane, WIDTH))
#endif
int row_lane(int lane) { return SPREAD(lane)[1 - ROWS_ADJACENT]; }
int texel_lane(int lane) { return SPREAD(lane)[ROWS_ADJACENT]; }

// False for the spare work groups that round up a dispatch. Barriers follow, so WGSL lets no global decide that.
bool find_tile() {
    int number = group_number();
    first_texel = remainder(number, COLUMN_TILES) * TILE_TEXELS;
    first_row = remainder(quotient(number, COLUMN_TILES), ROW_TILES) * TILE_ROWS;
    group = quotient(number, COLUMN_TILES * ROW_TILES);
    UNROLL for (int i = 0; i < ROWS_EACH * TEXELS_EACH; i++) {
        sums[i] = vec4(0.0);
    }
    return quotient(number, COLUMN_TILES * ROW_TILES) < GROUPS;
}

// The row and texel of one of a lane's sums.
ivec2 place_of(int lane, int index) {
    int row = first_row + row_lane(lane) + quotient(index, TEXELS_EACH) * ROW_LANES;
    return ivec2(row, first_texel + texel_lane(lane) + remainder(index, TEXELS_EACH) * TEXEL_LANES);
}

RESULT finish_at(ivec2 place, vec4 sum) { return finish(group, min(place.x, ROWS - 1), min(place.y, TEXELS - 1), sum); }

void write_at(ivec2 place, RESULT result) {
    if (place.x < ROWS && place.y < TEXELS) write(offset_of(group, place.x, place.y), result);
}

#if SPLIT == 1
void store_sums() {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
        RESULT results[ROWS_EACH];
        UNROLL for (int i = 0; i < ROWS_EACH; i++) {
            results[i] = finish_at(place_of(self, i * TEXELS_EACH + j), sums[i * TEXELS_EACH + j]);
        }
        UNROLL for (int i = 0; i < ROWS_EACH; i++) {
            write_at(place_of(self, i * TEXELS_EACH + j), results[i]);
        }
    }
}
#else
shared vec4 partials[BATCH * GROUP];
#define LAST_PARTS (SPLIT >= 32 && SPLIT >= 8 * BATCH ? 8 : SPLIT)

// Many parts are first summed down to a few, or one invocation would add them all while the others wait.
void fold_parts(int self) {
    int first = quotient(self, LAST_PARTS * LANES) * GROUP + remainder(self, LAST_PARTS * LANES);
    if (self < BATCH * LAST_PARTS * LANES) {
        vec4 sum = vec4(0.0);
        for (int part = 0; part < SPLIT; part += LAST_PARTS) sum += partials[first + part * LANES];
        partials[first] = sum;
    }
}

void store_sums() {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int batch = 0; batch < ROWS_EACH * TEXELS_EACH / BATCH; batch++) {
        if (batch > 0) synchronize();
        UNROLL for (int i = 0; i < BATCH; i++) {
            partials[i * GROUP + self] = sums[batch * BATCH + i];
        }
        synchronize();
        if (LAST_PARTS < SPLIT) {
            fold_parts(self);
            synchronize();
        }
        for (int job = self; job < BATCH * LANES; job += GROUP) {
            int lane = remainder(job, LANES), index = quotient(job, LANES);
            vec4 sum = vec4(0.0);
            for (int part = 0; part < LAST_PARTS; part++) sum += partials[index * GROUP + part * LANES + lane];
            ivec2 place = place_of(lane, batch * BATCH + index);
            write_at(place, finish_at(place, sum));
        }
    }
}
#endif
