// Draws an output over the viewport. PIECES has a PIECE for each of TEXTURES.
uniform SAMPLER TEXTURES;
uniform ivec4 numbers[5];
#define GAIN intBitsToFloat(numbers[0])
#define BIAS intBitsToFloat(numbers[1])
#define SHAPE numbers[2].xyz // channels, height and width
#define STRIDES numbers[3].xyz
#define VIEWPORT numbers[4].xy
#define ROW numbers[4].z
#define TEXELS numbers[4].w
#define PIECE(name) if (texel < TEXELS) return float(VALUE(texelFetch(name, AT, 0)[offset % 4])); texel -= TEXELS;
#define AT ivec2(texel % ROW, texel / ROW)
out vec4 result;

float element(int offset) {
    int texel = offset / 4;
    PIECES
    return 0.0;
}

float level(int first, int channel) { return element(first + channel * STRIDES.x) * GAIN[channel] + BIAS[channel]; }

void main() {
    ivec2 pixel = ivec2(gl_FragCoord.xy) * SHAPE.zy / VIEWPORT;
    if (FLIPS) pixel.y = SHAPE.y - 1 - pixel.y;
    int first = pixel.y * STRIDES.y + pixel.x * STRIDES.z;
    result = vec4(vec3(level(first, 0)), 1);
    if (SHAPE.x > 1) result.gb = vec2(level(first, 1), level(first, 2));
    if (SHAPE.x > 3) result.a = level(first, 3);
    if (BGR) result = result.bgra;
}
