// Addressing is integer arithmetic throughout: floats lose offsets above 2^24.

// The texel of an offset in a texture that is 2^width_bits wide.
ivec2 coordinates(int offset, int width_bits) { return ivec2(offset & ((1 << width_bits) - 1), offset >> width_bits); }

// The offset of the texel that this fragment writes.
int fragment_offset(int width_bits) { return (int(gl_FragCoord.y) << width_bits) + int(gl_FragCoord.x); }

// An axis of a dispatch may end at 65,535, so work groups are counted over two. A long pass is dispatched in parts.
int group_number() { return FIRST_GROUP + int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x); }

// Keeps a fetch whose result will be discarded inside its tensor. As unsigned, a negative offset is too large.
int clamp_offset(int offset, int last) { return int(min(uint(offset), uint(last))); }

// For a dividend that is not negative; unsigned division by a constant compiles to less.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }

int remainder(int a, int b) { return int(uint(a) % uint(b)); }

// Indexing a vector by a variable would send it through memory on some drivers.
float lane_of(vec4 v, int lane) { return either(lane < 2, either(lane == 0, v.x, v.y), either(lane == 2, v.z, v.w)); }
int lane_of(ivec4 v, int lane) { return either(lane < 2, either(lane == 0, v.x, v.y), either(lane == 2, v.z, v.w)); }

// A loop's bound that the compiler cannot see. Compiling takes time in proportion to the unrolled code.
int not_unrolled(int trips) { return trips * int(gl_NumWorkGroups.z); }
