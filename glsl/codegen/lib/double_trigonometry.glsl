// The counterparts of trigonometry.glsl for doubles.

// The upper 64 bits of a product.
uvec2 pair_high_product(uvec2 a, uvec2 b) {
    uvec2 low = pair_add(pair_mul(uvec2(a.y, 0u), uvec2(b.x, 0u)), uvec2(high_product(a.x, b.x), 0u));
    uvec2 middle = pair_add(pair_mul(uvec2(a.x, 0u), uvec2(b.y, 0u)), uvec2(low.x, 0u));
    return pair_add(pair_add(pair_mul(uvec2(a.y, 0u), uvec2(b.y, 0u)), uvec2(low.y, 0u)), uvec2(middle.y, 0u));
}

// As within_quarter_turn, with the 192 bits of 2/pi that matter.
double double_within_quarter_turn(double x, out uint quarters) {
    const uint TWO_OVER_PI[39] = uint[39](
        0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
        0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu,
        0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu,
        0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du,
        0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u);
    uint first = uint(max(exponent_field(x), 1013) - 1013), word = first >> 5, shift = first & 31u;
    uvec4 upper = uvec4(TWO_OVER_PI[word], TWO_OVER_PI[word + 1u], TWO_OVER_PI[word + 2u], TWO_OVER_PI[word + 3u]);
    uvec4 lower = uvec4(upper.w, TWO_OVER_PI[word + 4u], TWO_OVER_PI[word + 5u], TWO_OVER_PI[word + 6u]);
    uvec3 head = (upper.xyz << shift) | ((upper.yzw >> 1) >> (31u - shift));
    uvec3 tail = (lower.xyz << shift) | ((lower.yzw >> 1) >> (31u - shift));
    uvec2 mantissa = mantissa_of(x), middle = uvec2(tail.x, head.z);
    uvec2 carried = pair_high_product(mantissa, tail.zy), low = pair_add(pair_mul(mantissa, middle), carried);
    uvec2 high = pair_add(pair_mul(mantissa, head.yx), pair_high_product(mantissa, middle));
    high = pair_add(high, uvec2(uint(pair_less(low, carried)), 0u));
    bool small = magnitude_bits(x).y < 0x3fe921fbu;
    quarters = either(small, 0u, (high.y + 0x20000000u) >> 30);
    precise double rest = to_double(ivec2(high - uvec2(0u, quarters << 30))) + to_double(low) * two_to_the(-64);
    return double_either(small, abs(x), rest * 3.4061215800865545e-19lf);  // pi/2 over 2^62
}

double double_sine_after(uint quarters, double rest) {
    double w = rest * rest;
    double odd = (1.0lf / 355687428096000.0lf * w - 1.0lf / 1307674368000.0lf) * w + 1.0lf / 6227020800.0lf;
    odd = (odd * w - 1.0lf / 39916800.0lf) * w + 1.0lf / 362880.0lf;
    odd = (odd * w - 1.0lf / 5040.0lf) * w + 1.0lf / 120.0lf;
    odd = odd * w - 1.0lf / 6.0lf;
    double even = (1.0lf / 20922789888000.0lf * w - 1.0lf / 87178291200.0lf) * w + 1.0lf / 479001600.0lf;
    even = (even * w - 1.0lf / 3628800.0lf) * w + 1.0lf / 40320.0lf;
    even = (even * w - 1.0lf / 720.0lf) * w + 1.0lf / 24.0lf;
    even = even * w - 1.0lf / 2.0lf;
    double value = double_either((quarters & 1u) == 0u, rest + rest * w * odd, 1.0lf + w * even);
    return double_either((quarters & 2u) == 0u, value, -value);
}

double double_sine(double x) {
    uint quarters;
    double rest = double_within_quarter_turn(x, quarters);
    double value = double_sine_after(quarters + 2u * (unpackDouble2x32(x).y >> 31), rest);
    return double_either(exponent_field(x) == 0x7ff, double_not_a_number(), value);
}

double double_cosine(double x) {
    uint quarters;
    double rest = double_within_quarter_turn(x, quarters);
    return double_either(exponent_field(x) == 0x7ff, double_not_a_number(), double_sine_after(quarters + 1u, rest));
}

double double_tangent(double x) { return double_sine(x) / double_cosine(x); }

double double_angle_of(double y, double x) {
    bool steep = y > 2.41421356lf * x, shallow = y < 0.41421356lf * x;
    double t = double_either(steep, -x, double_either(shallow, y, y - x)) / double_either(steep, y, double_either(shallow, x, y + x));
    double w = t * t;
    double sum = ((-1.0lf / 39.0lf * w + 1.0lf / 37.0lf) * w - 1.0lf / 35.0lf) * w + 1.0lf / 33.0lf;
    sum = ((sum * w - 1.0lf / 31.0lf) * w + 1.0lf / 29.0lf) * w - 1.0lf / 27.0lf;
    sum = ((sum * w + 1.0lf / 25.0lf) * w - 1.0lf / 23.0lf) * w + 1.0lf / 21.0lf;
    sum = ((sum * w - 1.0lf / 19.0lf) * w + 1.0lf / 17.0lf) * w - 1.0lf / 15.0lf;
    sum = ((sum * w + 1.0lf / 13.0lf) * w - 1.0lf / 11.0lf) * w + 1.0lf / 9.0lf;
    sum = ((sum * w - 1.0lf / 7.0lf) * w + 1.0lf / 5.0lf) * w - 1.0lf / 3.0lf;
    return double_either(steep, 1.5707963267948966lf, double_either(shallow, 0.0lf, 0.7853981633974483lf)) + (t + t * w * sum);
}

double double_arc_tangent(double x) { return double_with_sign_of(keeping_nan(x, double_angle_of(min(abs(x), 1e30lf), 1.0lf)), x); }

double double_arc_sine(double x) {
    precise double a = abs(x), other = sqrt((1.0lf - a) * (1.0lf + a));
    return double_with_sign_of(double_either(double_is_nan(x) || a > 1.0lf, double_not_a_number(), double_angle_of(a, other)), x);
}

double double_arc_cosine(double x) {
    double angle = 2.0lf * double_angle_of(sqrt(1.0lf - x), sqrt(1.0lf + x));
    return double_either(double_is_nan(x) || abs(x) > 1.0lf, double_not_a_number(), angle);
}
