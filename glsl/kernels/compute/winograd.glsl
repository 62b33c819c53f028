// A work group takes STRIP_LANES strips of the image through TILE_TEXELS texels of output channels. Columns of the
// input are transformed as they are staged, each invocation sums one point of one strip, and the points meet in shared
// memory.
layout(local_size_x = GROUP) in;

const float NEAR = 0.625, FAR = 1.5;  // the points of F(4, 3), as in winograd.py
#define TILE_TEXELS (TEXELS_EACH * TEXEL_LANES)
#define LANES (STRIP_LANES * TEXEL_LANES)
#define PITCH (SPAN | 1)  // odd, so that strips fall in different banks
#define RESULT_PITCH 5  // sums meet four columns at a time
#define COLUMNS (DEPTH * STRIP_LANES * SPAN)
#define WEIGHTS (DEPTH * POINTS * TAPS * 4 * TILE_TEXELS)

shared VALUE pool[SHARED];  // the staged image, then the staged weights; at the end, the sums
vec4 next_x[X_LOADS * POINTS];
VALUE next_weights[WEIGHT_LOADS], running[RUNNING * TEXELS_EACH];
int first_strip = 0, first_texel = 0;

// Its first column, first row and image.
ivec3 corner_of(int strip) {
    int band = quotient(strip, ACROSS);
    return ivec3(remainder(strip, ACROSS) * STRIP_WIDTH, remainder(band, DOWN) * STRIP_HEIGHT, quotient(band, DOWN));
}

void fetch_next(int first_quad) {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < X_LOADS; i++) {
        int job = min(self + i * GROUP, COLUMNS - 1), strip = quotient(job, SPAN);
        ivec3 corner = corner_of(min(first_strip + remainder(strip, STRIP_LANES), IMAGES * DOWN * ACROSS - 1));
        int quad = min(first_quad + quotient(strip, STRIP_LANES), QUADS - 1);
        UNROLL for (int row = 0; row < POINTS; row++) {
            next_x[i * POINTS + row] = load_x(corner.z, quad, corner.y + row, corner.x + remainder(job, SPAN));
        }
    }
    UNROLL for (int i = 0; i < WEIGHT_LOADS; i++) {
        int job = min(self + i * GROUP, WEIGHTS - 1), line = quotient(job, TILE_TEXELS);
        int factor = quotient(line, 4 * DEPTH);
        int k = min(first_quad * 4 + remainder(line, 4 * DEPTH), 4 * QUADS - 1);
        int texel = min(first_texel + remainder(job, TILE_TEXELS), TEXELS - 1);
        next_weights[i] = VALUE(load_weight(quotient(factor, TAPS), remainder(factor, TAPS), k, texel));
    }
}

void stage_next() {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < X_LOADS; i++) {
        int job = self + i * GROUP, at = quotient(job, SPAN) * PITCH + remainder(job, SPAN);
        const int APART = DEPTH * STRIP_LANES * PITCH;
        if (job < COLUMNS) {
            vec4 d0 = next_x[i * POINTS], d1 = next_x[i * POINTS + 1];
            vec4 d2 = next_x[i * POINTS + 2], d3 = next_x[i * POINTS + 3];
#if STRIP_HEIGHT == 6
            vec4 d4 = next_x[i * POINTS + 4], d5 = next_x[i * POINTS + 5];
            vec4 d6 = next_x[i * POINTS + 6], d7 = next_x[i * POINTS + 7];
            vec4 even = d2 + d6 - 4.25 * d4, odd = d1 + d5 - 4.25 * d3;
            vec4 far_even = d6 + 0.25 * d2 - 1.25 * d4, far_odd = 0.5 * d1 - 2.5 * d3 + 2.0 * d5;
            vec4 near_even = d6 + 4.0 * d2 - 5.0 * d4, near_odd = 2.0 * d1 - 2.5 * d3 + 0.5 * d5;
            pool[at] = VALUE(d0 - d6 + 5.25 * (d4 - d2));
            pool[at + APART] = VALUE(even + odd);
            pool[at + 2 * APART] = VALUE(even - odd);
            pool[at + 3 * APART] = VALUE(far_even + far_odd);
            pool[at + 4 * APART] = VALUE(far_even - far_odd);
            pool[at + 5 * APART] = VALUE(near_even + near_odd);
            pool[at + 6 * APART] = VALUE(near_even - near_odd);
            pool[at + 7 * APART] = VALUE(d7 - d1 + 5.25 * (d3 - d5));
#else
            vec4 d4 = next_x[i * POINTS + 4], d5 = next_x[i * POINTS + 5];
            vec4 near_even = d4 - FAR * FAR * d2, near_odd = NEAR * (d3 - FAR * FAR * d1);
            vec4 far_even = d4 - NEAR * NEAR * d2, far_odd = FAR * (d3 - NEAR * NEAR * d1);
            pool[at] = VALUE(NEAR * NEAR * FAR * FAR * d0 + (near_even - NEAR * NEAR * d2));
            pool[at + APART] = VALUE(near_even + near_odd);
            pool[at + 2 * APART] = VALUE(near_even - near_odd);
            pool[at + 3 * APART] = VALUE(far_even + far_odd);
            pool[at + 4 * APART] = VALUE(far_even - far_odd);
            pool[at + 5 * APART] = VALUE(d5 - NEAR * NEAR * d3 - FAR * far_odd);
#endif
        }
    }
    UNROLL for (int i = 0; i < WEIGHT_LOADS; i++) {
        int job = self + i * GROUP;
        if ((i + 1) * GROUP <= WEIGHTS || job < WEIGHTS) pool[STAGED_X + job] = next_weights[i];
    }
}

// Sums of several blocks are in 32 bits, and pass so through a pool of halves.
#if BLOCK_QUADS > 0
#define SUM vec4
void put_sum(int at, vec4 sum) {
    uvec4 bits = floatBitsToUint(sum);
    pool[at] = VALUE(unpackFloat2x16(bits.x), unpackFloat2x16(bits.y));
    pool[at + GROUP * RESULT_PITCH] = VALUE(unpackFloat2x16(bits.z), unpackFloat2x16(bits.w));
}
vec4 get_sum(int at) {
    VALUE low = pool[at], high = pool[at + GROUP * RESULT_PITCH];
    return uintBitsToFloat(
        uvec4(packFloat2x16(low.xy), packFloat2x16(low.zw), packFloat2x16(high.xy), packFloat2x16(high.zw)));
}
#else
#define SUM VALUE
void put_sum(int at, VALUE sum) { pool[at] = sum; }
vec4 get_sum(int at) { return vec4(pool[at]); }
#endif

void store_columns(int lanes_first_texel, int first_column) {
    const int APART = LANES * RESULT_PITCH;
    for (int job = int(gl_LocalInvocationIndex); job < LANES * 4; job += GROUP) {
        int lane = job >> 2, offset = first_column + (job & 3), at = lane * RESULT_PITCH + (job & 3);
        ivec3 corner = corner_of(first_strip + remainder(lane, STRIP_LANES));
        int x = corner.x + offset, texel = lanes_first_texel + quotient(lane, STRIP_LANES) * TEXELS_EACH;
        vec4 m1 = get_sum(at + APART), m2 = get_sum(at + 2 * APART), m3 = get_sum(at + 3 * APART);
#if STRIP_HEIGHT == 6
        vec4 m4 = get_sum(at + 4 * APART), m5 = get_sum(at + 5 * APART), m6 = get_sum(at + 6 * APART);
        vec4 even = m1 + m2, odd = m1 - m2, far_even = m3 + m4, far_odd = m3 - m4;
        vec4 near_even = m5 + m6, near_odd = m5 - m6;
        vec4 outputs[6] = vec4[6](
            even + far_even + near_even + get_sum(at),
            odd + 2.0 * far_odd + 0.5 * near_odd,
            even + 4.0 * far_even + 0.25 * near_even,
            odd + 8.0 * far_odd + 0.125 * near_odd,
            even + 16.0 * far_even + 0.0625 * near_even,
            odd + 32.0 * far_odd + 0.03125 * near_odd + get_sum(at + 7 * APART));
#else
        vec4 m4 = get_sum(at + 4 * APART), even = m1 + m2, odd = m1 - m2, far_even = m3 + m4, far_odd = m3 - m4;
        vec4 outputs[4] = vec4[4](
            even + far_even + get_sum(at),
            NEAR * odd + FAR * far_odd,
            NEAR * NEAR * even + FAR * FAR * far_even,
            NEAR * NEAR * NEAR * odd + FAR * FAR * FAR * far_odd + get_sum(at + 5 * APART));
#endif
        if (corner.z < IMAGES && offset < STRIP_WIDTH && x < WIDTH && texel < TEXELS) {
            RESULT results[STRIP_HEIGHT];
            UNROLL for (int row = 0; row < STRIP_HEIGHT; row++) {
                results[row] = finish(corner.z, texel, min(corner.y + row, HEIGHT - 1), x, outputs[row]);
            }
            UNROLL for (int row = 0; row < STRIP_HEIGHT; row++) {
                if (corner.y + row < HEIGHT) write(offset_of(corner.z, texel, corner.y + row, x), results[row]);
            }
        }
    }
}

// One staged texel of input channels.
void multiply(int own_x, int own_weights) {
    VALUE row[SPAN], weights[TEXELS_EACH];
    UNROLL for (int x = 0; x < SPAN; x++) {
        row[x] = pool[own_x + x];
    }
#if PAIRED == 1
    UNROLL for (int tap = 0; tap < 4; tap++) {
        VALUE pairs[STRIP_WIDTH / 2];
        UNROLL for (int pair = 0; pair < STRIP_WIDTH / 2; pair++) {
            VALUE d0 = row[2 * pair], d1 = row[2 * pair + 1], d2 = row[2 * pair + 2], d3 = row[2 * pair + 3];
            pairs[pair] = tap == 0 ? d0 - d2 : tap == 1 ? d1 + d2 : tap == 2 ? d2 - d1 : d1 - d3;
        }
        UNROLL for (int k = 0; k < 4; k++) {
            UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                weights[j] = pool[own_weights + (tap * DEPTH * 4 + k) * TILE_TEXELS + j];
            }
            UNROLL for (int pair = 0; pair < STRIP_WIDTH / 2; pair++) {
                UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                    running[j * RUNNING + 4 * pair + tap] += weights[j] * FACTOR(pairs[pair], k);
                }
            }
        }
    }
#else
    UNROLL for (int k = 0; k < 4; k++) {
        UNROLL for (int tap = 0; tap < 3; tap++) {
            UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                weights[j] = pool[own_weights + (tap * DEPTH * 4 + k) * TILE_TEXELS + j];
            }
            UNROLL for (int x = 0; x < STRIP_WIDTH; x++) {
                UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                    running[j * RUNNING + x] += weights[j] * FACTOR(row[x + tap], k);
                }
            }
        }
    }
#endif
}

void main() {
    int number = group_number(), self = int(gl_LocalInvocationIndex);
    if (number >= STRIP_TILES * TEXEL_TILES) return;
    first_texel = remainder(number, TEXEL_TILES) * TILE_TEXELS;
    first_strip = quotient(number, TEXEL_TILES) * STRIP_LANES;
    ivec2 lane = interleaved(remainder(self, LANES), STRIP_LANES, TEXEL_LANES);
    int point = quotient(self, LANES), own_sums = (point * LANES + lane.y * STRIP_LANES + lane.x) * RESULT_PITCH;
    int own_x = (point * DEPTH * STRIP_LANES + lane.x) * PITCH;
    int own_weights = STAGED_X + point * TAPS * 4 * DEPTH * TILE_TEXELS + lane.y * TEXELS_EACH;
    SUM sums[STRIP_WIDTH * TEXELS_EACH];
    fetch_next(0);
#if BLOCK_QUADS > 0
    UNROLL for (int i = 0; i < STRIP_WIDTH * TEXELS_EACH; i++) {
        sums[i] = vec4(0.0);
    }
    for (int block = 0; block < QUADS; block += BLOCK_QUADS) {
        int end = min(block + BLOCK_QUADS, QUADS);
#else
    {
        int block = 0, end = QUADS;
#endif
        UNROLL for (int i = 0; i < RUNNING * TEXELS_EACH; i++) {
            running[i] = VALUE(0.0);
        }
        for (int first_quad = block; first_quad < end; first_quad += DEPTH) {
            stage_next();
            synchronize();
            fetch_next(first_quad + DEPTH);
            UNROLL for (int quad = 0; quad < DEPTH; quad++) {
                if (QUADS % DEPTH == 0 || first_quad + quad < QUADS) {
                    multiply(own_x + quad * STRIP_LANES * PITCH, own_weights + quad * 4 * TILE_TEXELS);
                }
            }
            synchronize();
        }
        UNROLL for (int i = 0; i < STRIP_WIDTH * TEXELS_EACH; i++) {
#if PAIRED == 1
            SUM second = SUM(running[i / 2 * 4 + 1]), third = SUM(running[i / 2 * 4 + 2]);
            SUM sum = i % 2 == 0 ? second + third + SUM(running[2 * i]) : second - third - SUM(running[2 * i + 1]);
#else
            SUM sum = SUM(running[i]);
#endif
#if BLOCK_QUADS > 0
            sums[i] += sum;
#else
            sums[i] = sum;
#endif
        }
    }
    for (int turn = 0; turn < not_unrolled(TEXELS_EACH * STRIP_QUADS); turn++) {
        UNROLL for (int part = 0; part < TEXELS_EACH * STRIP_QUADS; part++) {
            const int FIRST = part / STRIP_QUADS * STRIP_WIDTH, COLUMN = part % STRIP_QUADS * 4;
            if (turn == part) {
                UNROLL for (int x = 0; x < 4; x++) {
                    put_sum(own_sums + x, sums[FIRST + min(COLUMN + x, STRIP_WIDTH - 1)]);
                }
            }
        }
        synchronize();
        store_columns(first_texel + quotient(turn, STRIP_QUADS), remainder(turn, STRIP_QUADS) * 4);
        synchronize();
    }
}
