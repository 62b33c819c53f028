// The type in which staged operands are multiplied. A row k of weights is multiplied by FACTOR(input texel, k).
#if HALF == 1
// Halves are multiplied in pairs, and NVIDIA's run at half their rate if one value is spread over a pair. So the pairs
// of the input stay whole, straight or swapped, and arithmetic.py crosses the rows of the weights to match.
#define VALUE f16vec4
#define TERM f16vec4
f16vec2 swapped(f16vec2 pair) {
    uint bits = packFloat2x16(pair);
    return unpackFloat2x16(bits << 16 | bits >> 16);
}
// Not a plain conversion: NVIDIA drops that where the bits of the float are looked at next, as in a test for NaN.
vec4 widened(f16vec4 v) { return vec4(unpackHalf2x16(packFloat2x16(v.xy)), unpackHalf2x16(packFloat2x16(v.zw))); }
#define FACTOR(texel, k) (k == 0 ? texel.xy : k == 1 ? swapped(texel.xy) : k == 2 ? texel.zw : swapped(texel.zw)).xyxy
#else
#define VALUE vec4
#define TERM float
vec4 widened(vec4 v) { return v; }
#define FACTOR(texel, k) texel[k]
#endif

// Two coordinates from an invocation's number. Shared memory serves a load of 16 bytes at twice the rate when
// neighbours ask for the same address, so the two lowest bits go one to each coordinate.
ivec2 interleaved(int lane, int width, int height) {
    if (width == 1 || height == 1) return ivec2(remainder(lane, width), quotient(lane, width));
    int x = (lane & 1) | remainder(lane >> 2, max(width / 2, 1)) << 1;
    return ivec2(x, (lane >> 1 & 1) | quotient(lane, 2 * width) << 1);
}
