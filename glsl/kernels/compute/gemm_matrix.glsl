// A product on the matrix units. The work group stages DEPTH texels of the sum in shared memory, in 16 bits, and
// fetches the next ones into registers meanwhile. Each subgroup keeps FRAGMENT_ROWS by FRAGMENT_COLUMNS matrices of
// sums, in 32 bits. Where results are too few to fill the device, SPLIT subgroups share each sum.
layout(local_size_x = GROUP) in;

#define OWN_ROWS (FRAGMENT_ROWS * UNIT_ROWS)
#define OWN_TEXELS (FRAGMENT_COLUMNS * UNIT_COLUMNS / 4)
// Rows are padded by 16 bytes, so that neighbours fall in different banks.
#define A_PITCH (DEPTH + 2)
#define B_PITCH (TILE_TEXELS + 2)
#define SUM_PITCH (2 * OWN_TEXELS + 2)
#define B_START (TILE_ROWS * A_PITCH)
#define PART_SIZE (B_START + DEPTH * 4 * B_PITCH)

#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define LEFT coopmat<OPERAND, gl_ScopeSubgroup, UNIT_ROWS, UNIT_DEPTH, gl_MatrixUseA>
#define RIGHT coopmat<OPERAND, gl_ScopeSubgroup, UNIT_DEPTH, UNIT_COLUMNS, gl_MatrixUseB>
#define SUMS coopmat<float, gl_ScopeSubgroup, UNIT_ROWS, UNIT_COLUMNS, gl_MatrixUseAccumulator>

shared uvec2 pool[SHARED];  // a and b, four values to an entry, for each part; at the end, the sums

int a_row(int job) { return a_line(job); }

void put(int at, vec4 value) {
#if PARTS == 1
    pool[at] = pack_halves(value);
#else
    uvec4 parts = split_bfloats(value);
    pool[at] = parts.xy;
    pool[at + PART_SIZE] = parts.zw;
#endif
}

void stage_next() {
    int self = int(gl_LocalInvocationIndex);
    UNROLL for (int i = 0; i < A_LOADS; i++) {
        int job = self + i * GROUP;
        if ((i + 1) * GROUP <= A_JOBS || job < A_JOBS) put(a_row(job) * A_PITCH + a_step(job), next_a[i]);
    }
    UNROLL for (int i = 0; i < B_LOADS; i++) {
        int job = self + i * GROUP, at = B_START + quotient(job, TILE_TEXELS) * B_PITCH + remainder(job, TILE_TEXELS);
        if ((i + 1) * GROUP <= B_JOBS || job < B_JOBS) put(at, next_b[i]);
    }
}

// The results of one row of matrices from each subgroup, which are in the pool.
void finish_rows(int fragment) {
    const int JOBS = SUBGROUP_ROWS * SUBGROUP_COLUMNS * UNIT_ROWS * OWN_TEXELS;
    for (int job = int(gl_LocalInvocationIndex); job < not_unrolled(JOBS); job += GROUP) {
        int owner = quotient(job, UNIT_ROWS * OWN_TEXELS), within = remainder(job, UNIT_ROWS * OWN_TEXELS);
        int line = ROWS_ADJACENT == 1 ? remainder(within, UNIT_ROWS) : quotient(within, OWN_TEXELS);
        int column = ROWS_ADJACENT == 1 ? quotient(within, UNIT_ROWS) : remainder(within, OWN_TEXELS);
        vec4 sum = vec4(0.0);
        UNROLL for (int part = 0; part < SPLIT; part++) {
            int at = ((part * SUBGROUP_ROWS * SUBGROUP_COLUMNS + owner) * UNIT_ROWS + line) * SUM_PITCH + 2 * column;
            sum += uintBitsToFloat(uvec4(pool[at], pool[at + 1]));
        }
        int row = first_row + remainder(owner, SUBGROUP_ROWS) * OWN_ROWS + fragment * UNIT_ROWS + line;
        int texel = first_texel + quotient(owner, SUBGROUP_ROWS) * OWN_TEXELS + column;
        if (row < ROWS && texel < TEXELS) write(offset_of(group, row, texel), finish(group, row, texel, sum));
    }
}

void main() {
    int number = group_number(), own = int(gl_SubgroupID);
    first_texel = remainder(number, COLUMN_TILES) * TILE_TEXELS;
    first_row = remainder(quotient(number, COLUMN_TILES), ROW_TILES) * TILE_ROWS;
    group = quotient(number, COLUMN_TILES * ROW_TILES);
    if (group >= GROUPS) return;
    int first_quad = quotient(own, SUBGROUP_ROWS * SUBGROUP_COLUMNS) * (DEPTH / SPLIT);
    int own_a = remainder(own, SUBGROUP_ROWS) * OWN_ROWS * A_PITCH + first_quad;
    int own_column = remainder(quotient(own, SUBGROUP_ROWS), SUBGROUP_COLUMNS);
    int own_b = B_START + 4 * first_quad * B_PITCH + own_column * OWN_TEXELS;
    SUMS sums[FRAGMENT_ROWS * FRAGMENT_COLUMNS];
    UNROLL for (int i = 0; i < FRAGMENT_ROWS * FRAGMENT_COLUMNS; i++) {
        sums[i] = SUMS(0.0);
    }
    fetch_next(0);
    for (int first_step = 0; first_step < STEPS; first_step += DEPTH) {
        stage_next();
        synchronize();
        fetch_next(first_step + DEPTH < STEPS ? first_step + DEPTH : 0);
        UNROLL for (int k = 0; k < 4 * DEPTH / SPLIT / UNIT_DEPTH; k++) {
            RIGHT b[FRAGMENT_COLUMNS * PARTS];
            UNROLL for (int j = 0; j < FRAGMENT_COLUMNS * PARTS; j++) {
                int at = own_b + j % PARTS * PART_SIZE + k * UNIT_DEPTH * B_PITCH + j / PARTS * UNIT_COLUMNS / 4;
                coopMatLoad(b[j], pool, at, B_PITCH, ROW_MAJOR);
            }
            UNROLL for (int i = 0; i < FRAGMENT_ROWS; i++) {
                LEFT a[PARTS];
                UNROLL for (int part = 0; part < PARTS; part++) {
                    int at = own_a + part * PART_SIZE + i * UNIT_ROWS * A_PITCH + k * UNIT_DEPTH / 4;
                    coopMatLoad(a[part], pool, at, A_PITCH, ROW_MAJOR);
                }
                // Of two parts, every product but that of the low ones.
                UNROLL for (int term = 0; term < TERMS; term++) {
                    UNROLL for (int j = 0; j < FRAGMENT_COLUMNS; j++) {
                        const int AT = i * FRAGMENT_COLUMNS + j;
                        sums[AT] = coopMatMulAdd(a[term / 2], b[j * PARTS + term % 2], sums[AT]);
                    }
                }
            }
        }
        synchronize();
    }
    for (int fragment = 0; fragment < not_unrolled(FRAGMENT_ROWS); fragment++) {
        UNROLL for (int i = 0; i < FRAGMENT_ROWS; i++) {
            if (fragment == i) {
                UNROLL for (int j = 0; j < FRAGMENT_COLUMNS; j++) {
                    int at = own * UNIT_ROWS * SUM_PITCH + j * UNIT_COLUMNS / 2;
                    coopMatStore(sums[i * FRAGMENT_COLUMNS + j], pool, at, SUM_PITCH, ROW_MAJOR);
                }
            }
        }
        synchronize();
        finish_rows(fragment);
        synchronize();
    }
}
