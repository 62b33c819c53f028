// Writes a flat tensor, or a rectangle of it, to the application's texture or framebuffer.
#define CHANNELS numbers[4]  // for each component, the channel that it takes, or -1
#define FIRST_ELEMENT numbers[5].x
#define ROW_LENGTH numbers[5].y
#define PLANE numbers[5].z
#define PIECE_TEXELS numbers[1].z
#define WIDTH_BITS numbers[1].w

vec4 stored(int texel) {
    READ_PIECES
}

float component(int channel, int offset, float absent) {
    if (channel < 0) return absent;
    offset += channel * PLANE;
    return lane_of(stored(quotient(offset, PER_TEXEL)), offset & (PER_TEXEL - 1)) * lane_of(STD, channel) + lane_of(MEAN, channel);
}

vec4 pixel(ivec2 place) {
    int offset = FIRST_ELEMENT + place.y * ROW_LENGTH + place.x;
    return vec4(component(CHANNELS.x, offset, 0.0), component(CHANNELS.y, offset, 0.0),
                component(CHANNELS.z, offset, 0.0), component(CHANNELS.w, offset, 1.0));
}

#ifdef DISPATCHED
layout(local_size_x = GROUP) in;
layout(binding = 0) restrict writeonly uniform image2D target;

void main() {
    ivec2 place = ivec2(gl_GlobalInvocationID.xy);
    if (place.x < SIZE.x) imageStore(target, CORNER + ivec2(place.x, place.y * ROW_STEP), pixel(place));
}
#else
layout(location = 0) out vec4 result;

void main() { result = pixel((ivec2(gl_FragCoord.xy) - CORNER) * ivec2(1, ROW_STEP)); }
#endif
