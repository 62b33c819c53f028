// For large states: dispatch 0 copies the initial state, and each later one is a phase of a step.
// A team sums its unit's gates for ROWS sequences, and then each of its first members advances one of them.
void main() {
    int block = remainder(group_number(), UNIT_BLOCKS), rest = quotient(group_number(), UNIT_BLOCKS);
    int direction = remainder(rest, DIRECTIONS), first_row = quotient(rest, DIRECTIONS) * ROWS;
    if (first_row >= BATCH || repeat >= REPEATS) return;
    int self = int(gl_LocalInvocationIndex), member = remainder(self, TEAM), owned = quotient(self, TEAM);
    int unit = min(block * UNITS + owned, HIDDEN - 1), row = min(first_row + remainder(member, ROWS), BATCH - 1);
    int output_time = -1;
    vec4 state;
    if (repeat == 0) {
        state = load_initial(direction, row, unit);
    } else {
        int time = time_of(direction, quotient(repeat - 1, PHASES)), due = remainder(repeat - 1, PHASES);
        vec4 inputs = load_inputs(time, direction, row, unit), own = load_own(direction, unit);
        state = recall_state(direction, row, unit);
        UNROLL for (int phase = 0; phase < PHASES; phase++) {
            if (phase == due) {
                vec4 sums[ROWS], products;
                UNROLL for (int i = 0; i < ROWS; i++) {
                    sums[i] = vec4(0.0);
                }
                for (int chunk = 0; chunk < CHUNKS; chunk++) {
                    int texel = chunk * TEAM + member, within = min(texel, TEXELS - 1);
                    mat4 weights = mat4(0.0);
                    UNROLL for (int gate = 0; gate < GATES; gate++) {
                        if (IS_OF_PHASE(gate, phase))
                            weights[gate] = load_weights(direction, chunk, gate, unit, member);
                    }
                    UNROLL for (int i = 0; i < ROWS; i++) {
                        vec4 factor = recall_texel(phase, direction, min(first_row + i, BATCH - 1), within);
                        sums[i] += (IS_WITHIN(texel) ? factor : vec4(0.0)) * weights;
                    }
                }
                UNROLL for (int i = 0; i < ROWS; i++) {
                    vec4 total = team_add(sums[i]);
                    if (i == 0 || i == member) products = total;
                }
                vec4 advanced = advance(phase, direction, inputs, products, state, own);
                if (is_running(time, row) > 0.0) state = advanced;
            }
        }
        if (due == PHASES - 1) output_time = time;
    }
    if (member < ROWS) finish_state(member, owned, block * UNITS + owned >= HIDDEN, state);
    write_state(direction, first_row, block * OWNED_TEXELS, output_time);
}
