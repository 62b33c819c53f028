// Attention on the matrix units. A work group takes a tile of one head's queries through its keys, KEYS at a time, and
// each subgroup has UNIT_ROWS of them. Scores pass through the subgroup's own rows of the pool, where TEAM invocations
// turn a row into weights in place. As in attention.glsl, the sums are scaled down whenever the greatest score rises.
#define TILE_ROWS (GROUP / TEAM)
#define KEY_PAIRS (DEPTH_FRAGMENTS * UNIT_DEPTH / 8)
#define VALUE_PAIRS (VALUE_FRAGMENTS * UNIT_COLUMNS / 8)
// Pitches are odd, so that neighbouring rows fall in different banks.
#define KEY_PITCH (KEY_PAIRS | 1)
#define VALUE_PITCH (VALUE_PAIRS | 1)
#define SCORE_PITCH ((KEYS + UNIT_COLUMNS) / 4 | 1)  // the scores, and then a matrix's row of the factor for the sums
#define SUM_PITCH (2 * VALUE_PAIRS | 1)
#define VALUES_START (KEYS * KEY_PITCH)
#define PART_SIZE (VALUES_START + KEYS * VALUE_PITCH)
#define MINUS_INFINITY uintBitsToFloat(0xff800000u)

shared float totals[TILE_ROWS];
PAIR next_keys[KEY_LOADS], next_values[VALUE_LOADS];
int head;

void synchronize_subgroup() {
    subgroupMemoryBarrierShared();
    subgroupBarrier();
}

void fetch_next(int first_key) {
    UNROLL for (int i = 0; i < KEY_LOADS; i++) {
        int key = min(first_key + quotient(own_job(i), KEY_PAIRS), KEY_COUNT - 1);
        next_keys[i] = load_key(head, key, remainder(own_job(i), KEY_PAIRS));
    }
    UNROLL for (int i = 0; i < VALUE_LOADS; i++) {
        int key = first_key + quotient(own_job(i), VALUE_PAIRS), pair = remainder(own_job(i), VALUE_PAIRS);
        next_values[i] = zero_unless(key < KEY_COUNT, load_value(head, min(key, KEY_COUNT - 1), pair));
    }
}

void stage_next() {
    UNROLL for (int i = 0; i < KEY_LOADS; i++) {
        int job = own_job(i), at = quotient(job, KEY_PAIRS) * KEY_PITCH + remainder(job, KEY_PAIRS);
        if (job < KEYS * KEY_PAIRS) put(at, PART_SIZE, next_keys[i]);
    }
    UNROLL for (int i = 0; i < VALUE_LOADS; i++) {
        int job = own_job(i), at = quotient(job, VALUE_PAIRS) * VALUE_PITCH + remainder(job, VALUE_PAIRS);
        if (job < KEYS * VALUE_PAIRS) put(VALUES_START + at, PART_SIZE, next_values[i]);
    }
}

void stage_queries(int first_row) {
    UNROLL for (int i = 0; i < QUERY_LOADS; i++) {
        int line = quotient(own_job(i), KEY_PAIRS), pair = remainder(own_job(i), KEY_PAIRS);
        PAIR query = load_query(head, min(first_row + line, ROWS - 1), pair);
        if (line < TILE_ROWS) put(line * KEY_PITCH + pair, TILE_ROWS * KEY_PITCH, query);
    }
}

// The products at `at` in the pool become weights, and are followed by the factor for what has been summed so far.
void weigh(int at, int row, int member, int first_key, inout float greatest, inout float total) {
    vec4 scores[KEYS / 4 / TEAM];
    float top = greatest;
    UNROLL for (int i = 0; i < KEYS / 4 / TEAM; i++) {
        int own = 2 * (member + i / 2 * TEAM) + i % 2, quad = first_key / 4 + own;
        vec4 score = scores_of(head, row, min(quad, (KEY_COUNT - 1) / 4), uintBitsToFloat(pool[at + own]));
        bvec4 exists = KEY_COUNT % KEYS == 0 ? bvec4(true) : lessThan(4 * quad + ivec4(0, 1, 2, 3), ivec4(KEY_COUNT));
        scores[i] = score = mix(vec4(MINUS_INFINITY), score, exists);
        top = max(top, max(max(score.x, score.y), max(score.z, score.w)));
    }
    for (int distance = UNIT_ROWS; distance < UNIT_ROWS * TEAM; distance *= 2) {
        top = max(top, subgroupShuffleXor(top, uint(distance)));
    }
    // While every key has been masked out, subtracting the greatest score would give NaN.
    float base = floatBitsToUint(top) == 0xff800000u ? 0.0 : top, rescale = exp(greatest - base);
    vec4 sum = vec4(0.0);
    synchronize_subgroup();
    UNROLL for (int i = 0; i < KEYS / 8 / TEAM; i++) {
        vec4 first = exp(scores[2 * i] - base), second = exp(scores[2 * i + 1] - base);
        sum += first + second;
        put(at + member + i * TEAM, KEYS / 8, pair_of(first, second));
    }
    for (int i = member; i < UNIT_COLUMNS / 4; i += TEAM) pool[at + KEYS / 4 + i] = uvec4(floatBitsToUint(rescale));
    greatest = top;
    total = total * rescale + sum.x + sum.y + sum.z + sum.w;
}

void finish_tile(int first_row) {
    for (int job = own_job(0); job < TILE_ROWS * TEXELS; job += GROUP) {
        int line = quotient(job, TEXELS), row = first_row + line, texel = remainder(job, TEXELS);
        vec4 mean = uintBitsToFloat(pool[line * SUM_PITCH + texel]) / totals[line];
#if ZEROES_NAN
        if (is_nan(totals[line]) || totals[line] == 0.0) mean = vec4(0.0);
#endif
        if (row < ROWS) write(offset_of(head, row, texel), finish(head, row, texel, mean));
    }
}

void main() {
    head = quotient(group_number(), ROW_TILES);
    if (head >= HEADS) return;
    int first_row = remainder(group_number(), ROW_TILES) * TILE_ROWS, first_line = int(gl_SubgroupID) * UNIT_ROWS;
    int line = first_line + remainder(int(gl_SubgroupInvocationID), UNIT_ROWS);
    int member = quotient(int(gl_SubgroupInvocationID), UNIT_ROWS);
    int own_scores = PARTS * PART_SIZE + first_line * SCORE_PITCH;
    fetch_next(0);
    stage_queries(first_row);
    synchronize();
    LEFT queries[DEPTH_FRAGMENTS * PARTS];
    UNROLL for (int k = 0; k < DEPTH_FRAGMENTS * PARTS; k++) {
        int at = (k % PARTS * TILE_ROWS + first_line) * KEY_PITCH + k / PARTS * UNIT_DEPTH / 8;
        coopMatLoad(queries[k], pool, at, KEY_PITCH, ROW_MAJOR);
    }
    SUMS sums[VALUE_FRAGMENTS];
    UNROLL for (int j = 0; j < VALUE_FRAGMENTS; j++) {
        sums[j] = SUMS(0.0);
    }
    float greatest = MINUS_INFINITY, total = 0.0;
    for (int first_key = 0; first_key < not_unrolled(KEY_COUNT); first_key += KEYS) {
        synchronize();
        stage_next();
        synchronize();
        fetch_next(first_key + KEYS);
        UNROLL for (int j = 0; j < KEYS / UNIT_COLUMNS; j++) {
            SUMS products = SUMS(0.0);
            UNROLL for (int k = 0; k < DEPTH_FRAGMENTS; k++) {
                RIGHT keys[PARTS];
                UNROLL for (int part = 0; part < PARTS; part++) {
                    int at = part * PART_SIZE + j * UNIT_COLUMNS * KEY_PITCH + k * UNIT_DEPTH / 8;
                    coopMatLoad(keys[part], pool, at, KEY_PITCH, COLUMN_MAJOR);
                }
                UNROLL for (int term = 0; term < TERMS; term++) {
                    products = coopMatMulAdd(queries[k * PARTS + LEFT_PART(term)], keys[RIGHT_PART(term)], products);
                }
            }
            coopMatStore(products, pool, own_scores + j * UNIT_COLUMNS / 4, SCORE_PITCH, ROW_MAJOR);
        }
        synchronize_subgroup();
        int row = min(first_row + line, ROWS - 1);
        weigh(PARTS * PART_SIZE + line * SCORE_PITCH, row, member, first_key, greatest, total);
        synchronize_subgroup();
        SUMS rescale;
        coopMatLoad(rescale, pool, own_scores + KEYS / 4, SCORE_PITCH, ROW_MAJOR);
        UNROLL for (int j = 0; j < VALUE_FRAGMENTS; j++) {
            sums[j] = sums[j] * rescale;
        }
        UNROLL for (int k = 0; k < KEYS / UNIT_DEPTH; k++) {
            LEFT weights[PARTS];
            UNROLL for (int part = 0; part < PARTS; part++) {
                int at = own_scores + (part * KEYS + k * UNIT_DEPTH) / 8;
                coopMatLoad(weights[part], pool, at, SCORE_PITCH, ROW_MAJOR);
            }
            UNROLL for (int j = 0; j < VALUE_FRAGMENTS; j++) {
                RIGHT values[PARTS];
                UNROLL for (int part = 0; part < PARTS; part++) {
                    int at = part * PART_SIZE + VALUES_START + k * UNIT_DEPTH * VALUE_PITCH + j * UNIT_COLUMNS / 8;
                    coopMatLoad(values[part], pool, at, VALUE_PITCH, ROW_MAJOR);
                }
                UNROLL for (int term = 0; term < TERMS; term++) {
                    sums[j] = coopMatMulAdd(weights[LEFT_PART(term)], values[RIGHT_PART(term)], sums[j]);
                }
            }
        }
    }
    for (int distance = UNIT_ROWS; distance < UNIT_ROWS * TEAM; distance *= 2) {
        total += subgroupShuffleXor(total, uint(distance));
    }
    if (member == 0) totals[line] = total;
    synchronize();
    UNROLL for (int j = 0; j < VALUE_FRAGMENTS; j++) {
        coopMatStore(sums[j], pool, first_line * SUM_PITCH + j * UNIT_COLUMNS / 4, SUM_PITCH, ROW_MAJOR);
    }
    synchronize();
    finish_tile(first_row);
}
