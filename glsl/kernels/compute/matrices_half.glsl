// Two texels of an operand, on their way to the pool as halves.
#define PAIR uvec4

PAIR pair_of(vec4 first, vec4 second) { return uvec4(pack_halves(first), pack_halves(second)); }

PAIR zero_unless(bool wanted, PAIR pair) { return mix(uvec4(0u), pair, bvec4(wanted)); }

void put(int at, int part_size, PAIR pair) { pool[at] = pair; }
