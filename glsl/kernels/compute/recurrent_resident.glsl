// For small states: a work group has all the units of one sequence, and takes it through STEPS_EACH steps.
// The first HELD chunks of the weights stay in registers, and the others come from the cache.

// What a phase multiplies. Phases use the halves in turn, so each needs one barrier.
shared float factors[2 * UNITS];

vec4 factor_texel(int side, int texel) {
    int at = side * OWNED_TEXELS + min(texel, TEXELS - 1);
    return IS_WITHIN(texel) ? TEXEL_AT(factors, at) : vec4(0.0);
}

void main() {
    int direction = remainder(group_number(), DIRECTIONS), row = quotient(group_number(), DIRECTIONS);
    if (row >= BATCH || repeat >= REPEATS) return;
    int self = int(gl_LocalInvocationIndex), member = remainder(self, TEAM), owned = quotient(self, TEAM);
    int unit = min(owned, HIDDEN - 1), first = repeat * STEPS_EACH, last = min(first + STEPS_EACH, STEPS) - 1;
    vec4 weights[HELD * GATES + 1];
    UNROLL for (int chunk = 0; chunk < HELD; chunk++) {
        UNROLL for (int gate = 0; gate < GATES; gate++) {
            weights[chunk * GATES + gate] = load_weights(direction, chunk, gate, unit, member);
        }
    }
    vec4 state = repeat == 0 ? load_initial(direction, row, unit) : recall_state(direction, row, unit);
    vec4 own = load_own(direction, unit), next_inputs = load_inputs(time_of(direction, first), direction, row, unit);
    int side = 0;
    if (member == 0) factors[owned] = owned < HIDDEN ? state.x : 0.0;
    synchronize();
    for (int step = first; step <= last; step++) {
        int time = time_of(direction, step);
        vec4 inputs = next_inputs;
        next_inputs = load_inputs(time_of(direction, min(step + 1, last)), direction, row, unit);
        UNROLL for (int phase = 0; phase < PHASES; phase++) {
            vec4 sums = vec4(0.0);
            UNROLL for (int chunk = 0; chunk < HELD; chunk++) {
                vec4 factor = factor_texel(side, chunk * TEAM + member);
                UNROLL for (int gate = 0; gate < GATES; gate++) {
                    if (IS_OF_PHASE(gate, phase)) sums[gate] += dot(weights[chunk * GATES + gate], factor);
                }
            }
            for (int chunk = HELD; chunk < CHUNKS; chunk++) {
                vec4 factor = factor_texel(side, chunk * TEAM + member);
                UNROLL for (int gate = 0; gate < GATES; gate++) {
                    if (IS_OF_PHASE(gate, phase))
                        sums[gate] += dot(load_weights(direction, chunk, gate, unit, member), factor);
                }
            }
            vec4 advanced = advance(phase, direction, inputs, team_add(sums), state, own);
            if (is_running(time, row) > 0.0) state = advanced;
            side ^= 1;
            if (member == 0) factors[side * UNITS + owned] = owned < HIDDEN ? state[(phase + 1) % PHASES] : 0.0;
            synchronize();
        }
        if (self < TEXELS) write_output(time, direction, row, self, factor_texel(side, self));
    }
    if (member == 0) finish_state(0, owned, owned >= HIDDEN, state);
    write_state(direction, row, 0, -1);
}
