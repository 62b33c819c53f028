// A work group takes a tile of one head's queries through its keys, KEYS at a time. A team shares ROWS_EACH queries:
// each member scores four keys, and then sums some texels of the result. The softmax is kept relative to the greatest
// score so far, and what has been summed is scaled down whenever that rises.
layout(local_size_x = GROUP) in;

#define TEAMS (GROUP / TEAM)
#define TILE_ROWS (TEAMS * ROWS_EACH)
#define PITCH (QUADS | 1)  // odd, so that rows fall in different banks
#define MINUS_INFINITY uintBitsToFloat(0xff800000u)

shared vec4 queries[TILE_ROWS * PITCH], keys[KEYS * PITCH], values[KEYS * TEXELS], weights[TILE_ROWS * (TEAM + 1)];
vec4 next_keys[KEY_LOADS], next_values[VALUE_LOADS];

void fetch_next(int head, int first_key) {
    UNROLL for (int i = 0; i < KEY_LOADS; i++) {
        int job = int(gl_LocalInvocationIndex) + i * GROUP;
        next_keys[i] = load_key(head, min(first_key + quotient(job, QUADS), KEY_COUNT - 1), remainder(job, QUADS));
    }
    UNROLL for (int i = 0; i < VALUE_LOADS; i++) {
        int job = int(gl_LocalInvocationIndex) + i * GROUP, key = first_key + quotient(job, TEXELS);
        next_values[i] = key < KEY_COUNT ? load_value(head, key, remainder(job, TEXELS)) : vec4(0.0);
    }
}

void stage_next() {
    UNROLL for (int i = 0; i < KEY_LOADS; i++) {
        int job = int(gl_LocalInvocationIndex) + i * GROUP;
        if (job < KEYS * QUADS) keys[quotient(job, QUADS) * PITCH + remainder(job, QUADS)] = next_keys[i];
    }
    UNROLL for (int i = 0; i < VALUE_LOADS; i++) {
        int job = int(gl_LocalInvocationIndex) + i * GROUP;
        if (job < KEYS * TEXELS) values[job] = next_values[i];
    }
}

void main() {
    int self = int(gl_LocalInvocationIndex), member = remainder(self, TEAM), team = quotient(self, TEAM);
    int head = quotient(group_number(), ROW_TILES), first_row = remainder(group_number(), ROW_TILES) * TILE_ROWS;
    if (head >= HEADS) return;
    fetch_next(head, 0);
    for (int job = self; job < TILE_ROWS * QUADS; job += GROUP) {
        int row = quotient(job, QUADS), quad = remainder(job, QUADS);
        queries[row * PITCH + quad] = load_query(head, min(first_row + row, ROWS - 1), quad);
    }
    float greatest[ROWS_EACH], totals[ROWS_EACH];
    vec4 sums[ROWS_EACH * TEXELS_EACH];
    UNROLL for (int i = 0; i < ROWS_EACH; i++) {
        greatest[i] = MINUS_INFINITY;
        totals[i] = 0.0;
        UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
            sums[i * TEXELS_EACH + j] = vec4(0.0);
        }
    }
    for (int first_key = 0; first_key < KEY_COUNT; first_key += KEYS) {
        stage_next();
        synchronize();
        if (first_key + KEYS < KEY_COUNT) fetch_next(head, first_key + KEYS);
        vec4 scores[ROWS_EACH];
        UNROLL for (int i = 0; i < ROWS_EACH; i++) {
            scores[i] = vec4(0.0);
        }
        UNROLL for (int quad = 0; quad < QUADS; quad++) {
            int at = member * PITCH + quad;
            mat4 block = transpose(
                mat4(keys[at], keys[at + TEAM * PITCH], keys[at + 2 * TEAM * PITCH], keys[at + 3 * TEAM * PITCH]));
            UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                vec4 query = queries[(team + i * TEAMS) * PITCH + quad];
                scores[i] = scores[i] + block[0] * query.x + block[1] * query.y
                    + block[2] * query.z + block[3] * query.w;
            }
        }
        UNROLL for (int i = 0; i < ROWS_EACH; i++) {
            int row = min(first_row + team + i * TEAMS, ROWS - 1);
            vec4 score;
            UNROLL for (int k = 0; k < 4; k++) {
                int key = first_key + member + k * TEAM;
                score[k] = key < KEY_COUNT ? score_of(head, row, key, scores[i][k]) : MINUS_INFINITY;
            }
            float top = max(greatest[i], team_max(max(max(score.x, score.y), max(score.z, score.w))));
            // While every key has been masked out, subtracting the greatest score would give NaN.
            float base = floatBitsToUint(top) == 0xff800000u ? 0.0 : top, rescale = exp(greatest[i] - base);
            vec4 weight = exp(score - base);
            greatest[i] = top;
            totals[i] = totals[i] * rescale + weight.x + weight.y + weight.z + weight.w;
            weights[(team + i * TEAMS) * (TEAM + 1) + member] = weight;
            UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                sums[i * TEXELS_EACH + j] *= rescale;
            }
        }
        synchronize();
        UNROLL for (int other = 0; other < TEAM; other++) {
            vec4 weight[ROWS_EACH];
            UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                weight[i] = weights[(team + i * TEAMS) * (TEAM + 1) + other];
            }
            UNROLL for (int k = 0; k < 4; k++) {
                UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
                    vec4 value = values[(other + k * TEAM) * TEXELS + min(member + j * TEAM, TEXELS - 1)];
                    UNROLL for (int i = 0; i < ROWS_EACH; i++) {
                        sums[i * TEXELS_EACH + j] += value * weight[i][k];
                    }
                }
            }
        }
        synchronize();
    }
    UNROLL for (int i = 0; i < ROWS_EACH; i++) {
        int row = first_row + team + i * TEAMS;
        float total = team_add(totals[i]);
        UNROLL for (int j = 0; j < TEXELS_EACH; j++) {
            int texel = member + j * TEAM;
            vec4 mean = sums[i * TEXELS_EACH + j] / total;
#if ZEROES_NAN
            if (is_nan(total) || total == 0.0) mean = vec4(0.0);
#endif
            if (row < ROWS && texel < TEXELS) write(offset_of(head, row, texel), finish(head, row, texel, mean));
        }
    }
}
