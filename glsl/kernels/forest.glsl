// An invocation walks one row through one part of the trees, and keeps QUADS texels of scores. Its neighbours take the
// same trees with the next rows, so they fetch the same nodes near a root and the same features' keys.
vec4 scores[QUADS];

ivec4 leaf_of(int root, int row) {
    ivec4 node = load_node(root);
    while (node.x >= 0) {
        int key = load_key(node.x >> FLAG_BITS, row);
        bool tests_equality = (node.x & TESTS_EQUALITY) != 0, missing_is_true = (node.x & MISSING_IS_TRUE) != 0;
        int passes = either(tests_equality, int(key == node.y), int(key <= node.y));
        node = load_node(either(either(key == MISSING, int(missing_is_true), passes) != 0, node.z, node.w));
    }
    return node;
}

void score(int share, int row) {
    UNROLL for (int i = 0; i < QUADS; i++) {
        scores[i] = vec4(NEUTRAL);
    }
    int first_quad = quotient(share, PARTS) * QUADS, end = load_schedule(share + 1);
    for (int entry = load_schedule(share); entry < end; entry++) {
        ivec4 leaf = leaf_of(load_schedule(entry), row);
        UNROLL for (int i = 0; i < QUADS; i++) {
            int quad = first_quad + i;
            if (quad >= leaf.y && quad <= leaf.z) scores[i] = COMBINE(scores[i], load_weights(leaf.w + quad - leaf.y));
        }
    }
}
