// Two texels of an operand, on their way to the pool as high and low bfloat16s.
#define PAIR mat2x4

PAIR pair_of(vec4 first, vec4 second) { return mat2x4(first, second); }

PAIR zero_unless(bool wanted, PAIR pair) {
    return mat2x4(mix(vec4(0.0), pair[0], bvec4(wanted)), mix(vec4(0.0), pair[1], bvec4(wanted)));
}

// Floats as high and low bfloat16s, which add up to them within 2^-16: the four high parts, packed, and the four low.
// It rounds by the bits, since NVIDIA's conversion truncates.
uvec4 split_bfloats(vec4 v, vec4 near) {
    uvec4 high = (floatBitsToUint(near) + 0x8000u) & 0xffff0000u;
    // The factor is about half of the last bit, so it makes up for the cut. Unlike adding to the bits, it keeps a NaN.
    uvec4 low = floatBitsToUint((v - uintBitsToFloat(high)) * (1.0 + exp2(-8.5)));
    return uvec4(high.xz >> 16 | high.yw, low.xz >> 16 | low.yw & 0xffff0000u);
}

// What the high parts are to be near. What would round to infinity is cut short instead. Infinity and NaN go to the
// low part and leave ±1 in the high, so that no product of parts is infinity times zero.
vec4 finite_bfloats(vec4 v) {
    uvec4 bits = floatBitsToUint(v), magnitude = bits & 0x7fffffffu;
    bits = mix(bits, bits & 0xffff0000u, greaterThan(magnitude, uvec4(0x7f7f0000u)));
    bits = mix(bits, bits & 0x80000000u | 0x3f800000u, greaterThanEqual(magnitude, uvec4(0x7f800000u)));
    return uintBitsToFloat(bits);
}

void put(int at, int part_size, PAIR pair) {
    vec4 size = max(abs(pair[0]), abs(pair[1]));
    PAIR near = pair;
    // Rare, so it is worth a branch.
    if (max(max(size.x, size.y), max(size.z, size.w)) > 3.3e38) {
        near = mat2x4(finite_bfloats(pair[0]), finite_bfloats(pair[1]));
    }
    uvec4 first = split_bfloats(pair[0], near[0]), second = split_bfloats(pair[1], near[1]);
    pool[at] = uvec4(first.xy, second.xy);
    pool[at + part_size] = uvec4(first.zw, second.zw);
}
