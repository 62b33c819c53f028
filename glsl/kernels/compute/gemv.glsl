// For one row or a few, where the time is that of reading the weights. A work group takes LANES texels of columns
// through the whole sum, which SPLIT invocations share, so a warp reads whole cache lines, and each weight once.
layout(local_size_x = GROUP) in;

#define FOLDED (SPLIT < 8 ? SPLIT : 8)
shared vec4 partials[ROWS_EACH * GROUP];

void main() {
    int self = int(gl_LocalInvocationIndex), lane = remainder(self, LANES);
    int block = quotient(group_number(), COLUMN_TILES), first_texel = remainder(group_number(), COLUMN_TILES) * LANES;
    if (block >= ROW_BLOCKS) return;
#if STAGED == 1
    stage(block, self);
    synchronize();
#endif
    SUMS sums = SUMS(0.0);
    for (int step = quotient(self, LANES); step < STEPS; step += SPLIT) {
        sums += products(block, step, min(first_texel + lane, TEXELS - 1));
    }
#if ROWS_EACH == 1
    partials[self] = sums;
#else
    UNROLL for (int i = 0; i < ROWS_EACH; i++) {
        partials[i * GROUP + self] = sums[i];
    }
#endif
    synchronize();
    // In two rounds, or one invocation would add all the parts while the others wait.
    if (self < ROWS_EACH * FOLDED * LANES) {
        int first = quotient(self, FOLDED * LANES) * GROUP + remainder(self, FOLDED * LANES);
        vec4 sum = vec4(0.0);
        for (int part = 0; part < SPLIT; part += FOLDED) sum += partials[first + part * LANES];
        partials[first] = sum;
    }
    synchronize();
    int row = block * ROWS_EACH + quotient(self, LANES), texel = first_texel + lane;
    if (self < ROWS_EACH * LANES && row < ROWS && texel < TEXELS) {
        vec4 sum = vec4(0.0);
        for (int part = 0; part < FOLDED; part++) sum += partials[quotient(self, LANES) * GROUP + part * LANES + lane];
        write(offset_of(row, texel), finish(row, texel, sum));
    }
}
