// A product on the matrix units. The work group stages DEPTH texels of the sum in shared memory, and fetches the next
// ones into registers meanwhile. Each subgroup keeps FRAGMENT_ROWS by FRAGMENT_COLUMNS matrices of sums. Where results
// are too few to fill the device, SPLIT subgroups share each sum.
#define OWN_ROWS (FRAGMENT_ROWS * UNIT_ROWS)
#define OWN_TEXELS (FRAGMENT_COLUMNS * UNIT_COLUMNS / 4)
#define A_PAIRS (DEPTH / 2)
#define B_PAIRS (TILE_TEXELS / 2)
#define A_JOBS (TILE_ROWS * A_PAIRS)
#define B_JOBS (DEPTH * 4 * B_PAIRS)
// Pitches are odd, so that neighbouring rows fall in different banks.
#define A_PITCH (A_PAIRS | 1)
#define B_PITCH (B_PAIRS | 1)
#define SUM_PITCH (OWN_TEXELS | 1)
#define B_START (TILE_ROWS * A_PITCH)
#define PART_SIZE (B_START + DEPTH * 4 * B_PITCH)
#define WHOLE_ROUNDS (SUM_PAIRS % A_PAIRS == 0)

SUMS sums[FRAGMENT_ROWS * FRAGMENT_COLUMNS];
PAIR next_a[A_LOADS], next_b[B_LOADS];

int a_row(int job) { return ROWS_ADJACENT == 1 ? remainder(job, TILE_ROWS) : quotient(job, A_PAIRS); }
int a_pair(int job) { return ROWS_ADJACENT == 1 ? quotient(job, TILE_ROWS) : remainder(job, A_PAIRS); }

// No branches: the driver would wait for a load before leaving one, and the point is to multiply meanwhile.
void fetch_next(int round) {
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        int job = min(own_job(i), A_JOBS - 1), pair = round * A_PAIRS | a_pair(job);
        int row = min(first_row + a_row(job), ROWS - 1), last = WHOLE_ROUNDS ? pair : min(pair, SUM_PAIRS - 1);
        next_a[i] = zero_unless(pair == last, load_a(group, row, last));
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        int job = min(own_job(i), B_JOBS - 1), k = quotient(job, B_PAIRS), pair = round * A_PAIRS | k >> 3;
        int columns = first_texel / 2 + remainder(job, B_PAIRS), last = WHOLE_ROUNDS ? pair : min(pair, SUM_PAIRS - 1);
        next_b[i] = zero_unless(pair == last, load_b(group, last, k & 7, min(columns, (TEXELS - 1) / 2)));
    }
}

void stage_next(int start) {
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        int job = own_job(i), at = start + a_row(job) * A_PITCH + a_pair(job);
        if ((i + 1) * GROUP <= A_JOBS || job < A_JOBS) put(at, PART_SIZE, next_a[i]);
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        int job = own_job(i), at = start + B_START + quotient(job, B_PAIRS) * B_PITCH + remainder(job, B_PAIRS);
        if ((i + 1) * GROUP <= B_JOBS || job < B_JOBS) put(at, PART_SIZE, next_b[i]);
    }
}

void multiply(int own_a, int own_b) {
    UNROLL for (int k = 0; k < 4 * DEPTH / SPLIT / UNIT_DEPTH; k++) {
        RIGHT b[FRAGMENT_COLUMNS * PARTS];
        UNROLL for (int j = 0; j < FRAGMENT_COLUMNS * PARTS; j++) {
            int at = own_b + j % PARTS * PART_SIZE + k * UNIT_DEPTH * B_PITCH + j / PARTS * UNIT_COLUMNS / 8;
            coopMatLoad(b[j], pool, at, B_PITCH, ROW_MAJOR);
        }
        UNROLL for (int i = 0; i < FRAGMENT_ROWS; i++) {
            LEFT a[PARTS];
            UNROLL for (int part = 0; part < PARTS; part++) {
                int at = own_a + part * PART_SIZE + i * UNIT_ROWS * A_PITCH + k * UNIT_DEPTH / 8;
                coopMatLoad(a[part], pool, at, A_PITCH, ROW_MAJOR);
            }
            UNROLL for (int term = 0; term < TERMS; term++) {
                UNROLL for (int j = 0; j < FRAGMENT_COLUMNS; j++) {
                    const int AT = i * FRAGMENT_COLUMNS + j;
                    sums[AT] = coopMatMulAdd(a[LEFT_PART(term)], b[j * PARTS + RIGHT_PART(term)], sums[AT]);
                }
            }
        }
    }
}

// The results of one row of matrices from each subgroup, which are in the pool. The loads of a batch overlap.
void finish_rows(int fragment) {
    const int JOBS = SUBGROUP_ROWS * SUBGROUP_COLUMNS * UNIT_ROWS * OWN_TEXELS;
    for (int first = own_job(0); first < not_unrolled(JOBS); first += BATCH * GROUP) {
        RESULT results[BATCH];
        ivec2 places[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) {
            int job = first + i * GROUP;
            int owner = quotient(job, UNIT_ROWS * OWN_TEXELS), own = remainder(job, UNIT_ROWS * OWN_TEXELS);
            int line = ROWS_ADJACENT == 1 ? remainder(own, UNIT_ROWS) : quotient(own, OWN_TEXELS);
            int column = ROWS_ADJACENT == 1 ? quotient(own, UNIT_ROWS) : remainder(own, OWN_TEXELS);
            vec4 sum = vec4(0.0);
            UNROLL for (int part = 0; part < SPLIT; part++) {
                int subgroup = part * SUBGROUP_ROWS * SUBGROUP_COLUMNS + owner;
                sum += uintBitsToFloat(pool[(subgroup * UNIT_ROWS + line) * SUM_PITCH + column]);
            }
            int row = first_row + remainder(owner, SUBGROUP_ROWS) * OWN_ROWS + fragment * UNIT_ROWS + line;
            places[i] = ivec2(row, first_texel + quotient(owner, SUBGROUP_ROWS) * OWN_TEXELS + column);
            results[i] = finish(group, min(row, ROWS - 1), min(places[i].y, TEXELS - 1), sum);
        }
        UNROLL for (int i = 0; i < BATCH; i++) {
            ivec2 place = places[i];
            if (place.x < ROWS && place.y < TEXELS) write(offset_of(group, place.x, place.y), results[i]);
        }
    }
}

void main() {
    int number = group_number(), own = int(gl_SubgroupID);
    first_texel = remainder(number, COLUMN_TILES) * TILE_TEXELS;
    first_row = remainder(quotient(number, COLUMN_TILES), ROW_TILES) * TILE_ROWS;
    group = quotient(number, COLUMN_TILES * ROW_TILES);
    if (group >= GROUPS) return;
    int first_pair = quotient(own, SUBGROUP_ROWS * SUBGROUP_COLUMNS) * (A_PAIRS / SPLIT);
    int own_a = remainder(own, SUBGROUP_ROWS) * OWN_ROWS * A_PITCH + first_pair;
    int own_column = remainder(quotient(own, SUBGROUP_ROWS), SUBGROUP_COLUMNS);
    int own_b = B_START + 8 * first_pair * B_PITCH + own_column * OWN_TEXELS / 2;
    UNROLL for (int i = 0; i < FRAGMENT_ROWS * FRAGMENT_COLUMNS; i++) {
        sums[i] = SUMS(0.0);
    }
    int rounds = quotient(SUM_PAIRS + A_PAIRS - 1, A_PAIRS);
    fetch_next(0);
    for (int round = 0; round < not_unrolled(rounds); round++) {
        // With two stages, a round's operands go beside those that slower subgroups are still reading.
        int start = remainder(round, STAGES) * PARTS * PART_SIZE;
        stage_next(start);
        synchronize();
        fetch_next(min(round + 1, rounds - 1));
        multiply(own_a + start, own_b + start);
        if (STAGES == 1) synchronize();
    }
    for (int fragment = 0; fragment < not_unrolled(FRAGMENT_ROWS); fragment++) {
        synchronize();
        UNROLL for (int i = 0; i < FRAGMENT_ROWS; i++) {
            if (fragment == i) {
                UNROLL for (int j = 0; j < FRAGMENT_COLUMNS; j++) {
                    int at = own * UNIT_ROWS * SUM_PITCH + j * UNIT_COLUMNS / 4;
                    coopMatStore(sums[i * FRAGMENT_COLUMNS + j], pool, at, SUM_PITCH, ROW_MAJOR);
                }
            }
        }
        synchronize();
        finish_rows(fragment);
    }
}
