// What the kernels on the matrix units share. Operands wait in `pool` in 16 bits, two texels to an entry, and in PARTS
// parts: one of halves, or high and low bfloat16s. Sums are in 32 bits, one texel to an entry.
layout(local_size_x = GROUP) in;

#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor
#define LEFT coopmat<OPERAND, gl_ScopeSubgroup, UNIT_ROWS, UNIT_DEPTH, gl_MatrixUseA>
#define RIGHT coopmat<OPERAND, gl_ScopeSubgroup, UNIT_DEPTH, UNIT_COLUMNS, gl_MatrixUseB>
#define SUMS coopmat<float, gl_ScopeSubgroup, UNIT_ROWS, UNIT_COLUMNS, gl_MatrixUseAccumulator>
// Of two parts, the TERMS are every product but that of the low ones.
#define LEFT_PART(term) ((term) / 2)
#define RIGHT_PART(term) ((term) % 2)

shared uvec4 pool[SHARED];

// The mask shows the compiler that the jobs of one invocation differ by constants.
int own_job(int turn) { return int(gl_LocalInvocationIndex) & (GROUP - 1) | turn * GROUP; }
