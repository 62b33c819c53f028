// Fills a piece of an input from a picture. Resizing uses a triangle filter that widens as the picture shrinks.
uniform sampler2D texture0_;
uniform ivec4 numbers[5];
#define GAIN intBitsToFloat(numbers[0])
#define BIAS intBitsToFloat(numbers[1])
#define SHAPE numbers[2].xyz // channels, height and width
#define FIRST_TEXEL numbers[3].w
#define STRIDES numbers[3].xyz
#define ROW numbers[4].x
out TEXEL result;

vec4 colourAt(ivec2 pixel) {
    vec4 colour = texelFetch(texture0_, pixel, 0);
    if (BLENDS) colour.rgb = mix(vec3(BEHIND), colour.rgb, colour.a);
    return colour;
}

vec4 resized(vec2 pixel) {
    vec2 size = vec2(textureSize(texture0_, 0)), wanted = vec2(SHAPE.zy), ratio = size / wanted;
    if (FLIPS) pixel.y = wanted.y - 1.0 - pixel.y;
    if (size == wanted) return colourAt(ivec2(pixel));
    if (CROPS) ratio = vec2(min(ratio.x, ratio.y));
    vec2 centre = (pixel + 0.5 - wanted / 2.0) * ratio + size / 2.0, radius = max(ratio, 1.0);
    ivec2 first = ivec2(max(centre - radius + 0.5, 0.0)), end = ivec2(min(centre + radius + 0.5, size));
    ivec2 skip = ivec2(ceil(radius / 8.0)); // at most 17 x 17 fetches
    vec4 sum = vec4(0);
    float total = 0.0;
    for (int y = first.y; y < end.y; y += skip.y) for (int x = first.x; x < end.x; x += skip.x) {
        vec2 weight = max(1.0 - abs(vec2(x, y) + 0.5 - centre) / radius, 0.0);
        sum += weight.x * weight.y * colourAt(ivec2(x, y));
        total += weight.x * weight.y;
    }
    return sum / total;
}

float element(int offset) {
    ivec3 at = offset / STRIDES % SHAPE;
    vec4 colour = resized(vec2(at.zy));
    if (SHAPE.x == 1) colour.r += 0.587 * (colour.g - colour.r) + 0.114 * (colour.b - colour.r);
    else if (BGR) colour = colour.bgra;
    return (colour * GAIN + BIAS)[at.x];
}

void main() {
    int first = 4 * (FIRST_TEXEL + int(gl_FragCoord.y) * ROW + int(gl_FragCoord.x));
    result = TEXEL(ROUNDED(vec4(element(first), element(first + 1), element(first + 2), element(first + 3))));
}
