// Fills one piece of a flat tensor from the application's texture.
#define LANES numbers[4]  // for each channel, the component that holds it
#define FIRST_TEXEL numbers[5].x
#define TEXELS numbers[5].y
#define WIDTH_BITS numbers[5].z
uniform sampler2D texture0_;

float element(int offset) {
    int row = quotient(offset, SIZE.x);
    int channel = quotient(row, SIZE.y);
    vec4 pixel = texelFetch(texture0_, CORNER + ivec2(offset - row * SIZE.x, (row - channel * SIZE.y) * ROW_STEP), 0);
    return (lane_of(pixel, lane_of(LANES, channel)) - lane_of(MEAN, channel)) / lane_of(STD, channel);
}

vec4 flat_texel(int texel) {
    int first = 4 * (FIRST_TEXEL + min(texel, TEXELS - 1));
    return vec4(element(first), element(first + 1), element(first + 2), element(first + 3));
}

#ifdef DISPATCHED
layout(local_size_x = GROUP) in;
layout(std430, binding = 0) restrict writeonly buffer Piece { vec4 piece[]; };

void main() {
    int texel = group_number() * GROUP + int(gl_LocalInvocationIndex);
    if (texel < TEXELS) piece[texel] = flat_texel(texel);
}
#else
layout(location = 0) out vec4 result;

void main() { result = flat_texel(fragment_offset(WIDTH_BITS)); }
#endif
