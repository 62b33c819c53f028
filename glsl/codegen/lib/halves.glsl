vec4 unpack_halves(uvec2 bits) { return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y)); }

// For operands of half arithmetic, as it cancels against the conversion back. Nothing may read the result's bits.
vec4 widen_halves(uvec2 bits) { return vec4(unpackFloat2x16(bits.x), unpackFloat2x16(bits.y)); }

// GLSL does not say how packHalf2x16 rounds, and AMD's truncates. NVIDIA's, known by its extension, takes the nearest.
uvec2 pack_halves(vec4 v) {
#ifndef $NEAREST_HALVES
    v = vec4(round_half(v.x), round_half(v.y), round_half(v.z), round_half(v.w));
#endif
    return uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw));
}
