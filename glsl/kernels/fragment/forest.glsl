// Follows ../forest.glsl. QUADS is 1.
void main() {
    int item = min(FIRST_ITEM + fragment_offset(WIDTH_BITS), ITEMS - 1);
    score(quotient(item, ROWS), remainder(item, ROWS));
    output0 = scores[0];
}
