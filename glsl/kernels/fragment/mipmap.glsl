// Each texel of the result is a square of fragments, 2^LEVELS on a side, which mipmap generation averages.
void main() {
    ivec2 at = ivec2(gl_FragCoord.xy);
    ivec2 square = at >> LEVELS, within = at & ((1 << LEVELS) - 1);
    int texel = (square.y << WIDTH_BITS) + square.x;
    // The texture is padded with zeros to a power of two.
    output0 = texel < TEXELS ? partial_sum(texel, (within.y << LEVELS) + within.x) : vec4(0.0);
}
