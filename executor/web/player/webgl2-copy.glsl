// Copies a run of texels between textures of any widths.
uniform SAMPLER texture0_;
uniform ivec4 numbers[2]; // the source's width and first texel, and the target's; the number of texels
out TEXEL result;

void main() {
    int texel = int(gl_FragCoord.y) * numbers[0].z + int(gl_FragCoord.x) - numbers[0].w;
    if (texel < 0 || texel >= numbers[1].x) discard;
    texel += numbers[0].y;
    result = texelFetch(texture0_, ivec2(texel % numbers[0].x, texel / numbers[0].x), 0);
}
