// An invocation makes four neighbouring outputs for one texel of channels. It loads each row of their windows once:
// with a 3×3 kernel that is 18 texels instead of 36.
layout(local_size_x = GROUP) in;

void main() {
    int item = group_number() * GROUP + int(gl_LocalInvocationIndex);
    if (item >= ITEMS) return;
    int block = remainder(item, BLOCKS), y = remainder(quotient(item, BLOCKS), HEIGHT);
    int plane = quotient(item, BLOCKS * HEIGHT), quad = remainder(plane, QUADS), image = quotient(plane, QUADS);
    vec4 sums[4] = vec4[4](vec4(0.0), vec4(0.0), vec4(0.0), vec4(0.0));
    for (int first = 0; first < KERNEL_HEIGHT; first += UNROLLED_ROWS) {
        UNROLL for (int tap = 0; tap < UNROLLED_ROWS; tap++) {
            vec4 row[SPAN];
            UNROLL for (int offset = 0; offset < SPAN; offset++) {
                row[offset] = load_x(image, quad, y, first + tap, block, offset);
            }
            UNROLL for (int column = 0; column < KERNEL_WIDTH; column++) {
                vec4 weight = load_weight(quad, first + tap, column);
                UNROLL for (int i = 0; i < 4; i++) {
                    sums[i] += weight * row[i * STRIDE + column * DILATION];
                }
            }
        }
    }
    RESULT results[4];
    UNROLL for (int i = 0; i < 4; i++) {
        results[i] = finish(image, quad, y, min(block * 4 + i, WIDTH - 1), sums[i]);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        if (block * 4 + i < WIDTH) write(offset_of(image, quad, y, block * 4 + i), results[i]);
    }
}
