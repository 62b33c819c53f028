// Floats as high and low bfloat16s, which add up to them within 2^-16: the four high parts, packed, and the four low.
uvec4 split_bfloats(vec4 v) {
    uvec4 bits = floatBitsToUint(v), high = (bits + 0x8000u) & 0xffff0000u;
    // Rare, so it is worth a branch. What would round to infinity is cut short instead. Infinity and NaN go to the
    // low part and leave ±1 in the high, so that no product of parts is infinity times zero.
    if (any(greaterThan(abs(v), vec4(3.3e38)))) {
        uvec4 magnitude = bits & 0x7fffffffu;
        high = mix(high, bits & 0xffff0000u, greaterThan(magnitude, uvec4(0x7f7f0000u)));
        high = mix(high, bits & 0x80000000u | 0x3f800000u, greaterThanEqual(magnitude, uvec4(0x7f800000u)));
    }
    uvec4 low = floatBitsToUint(v - uintBitsToFloat(high));
    return uvec4(high.xz >> 16 | high.yw, low.xz >> 16 | low.yw & 0xffff0000u);
}
