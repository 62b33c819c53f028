// Follows ../forest.glsl.
layout(local_size_x = GROUP) in;

void main() {
    int item = group_number() * GROUP + int(gl_LocalInvocationIndex);
    if (item >= ITEMS) return;
    int share = quotient(item, ROWS), row = remainder(item, ROWS);
    score(share, row);
    UNROLL for (int i = 0; i < QUADS; i++) {
        write((share * QUADS + i) * ROWS + row, scores[i]);
    }
}
