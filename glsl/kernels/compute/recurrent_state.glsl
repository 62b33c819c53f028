// A work group owns UNITS hidden units of ROWS sequences in one direction, and a team sums each unit's gates.
// The result holds each step's outputs, and then two banks of the state: a dispatch reads the bank that the one before
// wrote, and the last writes bank 0.
layout(local_size_x = GROUP) in;

$uniform int repeat;

#define OWNED_TEXELS (UNITS / 4)
#define IS_OF_PHASE(gate, phase) (int(gate >= EARLY_GATES) == phase)
#define TEXEL_AT(array, at) vec4(array[4 * (at)], array[4 * (at) + 1], array[4 * (at) + 2], array[4 * (at) + 3])
#define IS_WITHIN(texel) (TEXELS % TEAM == 0 || texel < TEXELS)

shared float finished[PARTS * ROWS * UNITS];

// The clamp keeps NVIDIA from taking a constant out of the offsets, and bounds-checking a negative rest.
int time_of(int direction, int step) {
    return clamp_offset(((BACKWARDS >> direction) & 1) == 1 ? STEPS - 1 - step : step, STEPS - 1);
}

int offset_of(int slice, int direction, int row, int texel) {
    return ((slice * DIRECTIONS + direction) * BATCH + row) * TEXELS + texel;
}

int slice_of(int writer, int part) { return STEPS + ((REPEATS - 1 - writer) & 1) * PARTS + part; }

vec4 recall_texel(int part, int direction, int row, int texel) {
    return recall(offset_of(slice_of(repeat - 1, part), direction, row, texel));
}

vec4 recall_state(int direction, int row, int unit) {
    vec4 state = vec4(0.0);
    UNROLL for (int part = 0; part < PARTS; part++) {
        state[part] = lane_of(recall_texel(part, direction, row, unit >> 2), unit & 3);
    }
    return state;
}

void write_output(int time, int direction, int row, int texel, vec4 value) {
    write(offset_of(time, direction, row, texel), is_running(time, row) > 0.0 ? value : vec4(0.0));
}

// The state of one of the group's units, on its way to a texel. Spare units give zeros, since products read them.
void finish_state(int owned_row, int owned_unit, bool is_spare, vec4 state) {
    UNROLL for (int part = 0; part < PARTS; part++) {
        finished[(part * ROWS + owned_row) * UNITS + owned_unit] = is_spare ? 0.0 : state[part];
    }
}

// Unless `time` is negative, part 0 is also that time's output.
void write_state(int direction, int first_row, int first_texel, int time) {
    synchronize();
    for (int job = int(gl_LocalInvocationIndex); job < PARTS * ROWS * OWNED_TEXELS; job += GROUP) {
        int texel = first_texel + remainder(job, OWNED_TEXELS), part = quotient(job, ROWS * OWNED_TEXELS);
        int row = first_row + remainder(quotient(job, OWNED_TEXELS), ROWS);
        if (row < BATCH && texel < TEXELS) {
            vec4 value = TEXEL_AT(finished, job);
            write(offset_of(slice_of(repeat, part), direction, row, texel), value);
            if (part == 0 && time >= 0) write_output(time, direction, row, texel, value);
        }
    }
}
