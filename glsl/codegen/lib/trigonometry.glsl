// The built-ins promise only an absolute error, and that only within one turn.

// The upper 32 bits of a product. WebGL2 has no umulExtended.
uint high_product(uint a, uint b) {
    uint low = (a >> 16) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16);
    uint middle = (a & 0xffffu) * (b >> 16) + (low & 0xffffu);
    return (a >> 16) * (b >> 16) + (low >> 16) + (middle >> 16);
}

// |x| as whole quarter turns, modulo 4, and a rest within pi/4 (Payne and Hanek). The mantissa is multiplied by the 96
// bits of 2/pi that matter at its exponent. In floats, the compiler would merge the parts of pi and lose the rest.
float within_quarter_turn(float x, out uint quarters) {
    const uint TWO_OVER_PI[8] = uint[8](
        0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    uint bits = floatBitsToUint(x) & 0x7fffffffu, mantissa = (bits & 0x7fffffu) | 0x800000u;
    uint first = max(bits >> 23, 120u) - 120u, word = first >> 5, shift = first & 31u;
    uvec4 words = uvec4(TWO_OVER_PI[word], TWO_OVER_PI[word + 1u], TWO_OVER_PI[word + 2u], TWO_OVER_PI[word + 3u]);
    uvec3 window = (words.xyz << shift) | ((words.yzw >> 1) >> (31u - shift));
    uint carried = high_product(mantissa, window.z), low = mantissa * window.y + carried;
    uint high = mantissa * window.x + high_product(mantissa, window.y) + uint(low < carried);
    bool small = bits < 0x3f490fdbu;
    quarters = either(small, 0u, (high + 0x20000000u) >> 30);
    float rest = float(int(high - (quarters << 30))) + float(low) / 4294967296.0;
    return either(small, abs(x), rest * 1.4629180792671596e-9);  // pi/2 over 2^30
}

float sine_after(uint quarters, float rest) {
    float w = rest * rest;
    float odd = rest * (1.0 - w * (1.0 / 6.0 - w * (1.0 / 120.0 - w * (1.0 / 5040.0 - w / 362880.0))));
    float even = 1.0 - w * (0.5 - w * (1.0 / 24.0 - w * (1.0 / 720.0 - w / 40320.0)));
    float value = (quarters & 1u) == 0u ? odd : even;
    return either((quarters & 2u) == 0u, value, -value);
}

float sine(float x) {
    uint quarters;
    float rest = within_quarter_turn(x, quarters);
    return either(is_nan(x) || is_inf(x), not_a_number(), sine_after(quarters + 2u * (floatBitsToUint(x) >> 31), rest));
}

float cosine(float x) {
    uint quarters;
    float rest = within_quarter_turn(x, quarters);
    return either(is_nan(x) || is_inf(x), not_a_number(), sine_after(quarters + 1u, rest));
}

float tangent(float x) { return sine(x) / cosine(x); }

// The angle of a point in the first quadrant, measured from the nearest of 0, pi/4 and pi/2.
float angle_of(float y, float x) {
    bool steep = y > 2.41421356 * x, shallow = y < 0.41421356 * x;
    float t = either(steep, -x, either(shallow, y, y - x)) / either(steep, y, either(shallow, x, y + x)), w = t * t;
    float tail = 1.0 / 9.0 - w * (1.0 / 11.0 - w * (1.0 / 13.0 - w / 15.0));
    float series = t * (1.0 - w * (1.0 / 3.0 - w * (0.2 - w * (1.0 / 7.0 - w * tail))));
    return either(steep, 1.57079632679, either(shallow, 0.0, 0.78539816340)) + series;
}

float arc_tangent(float x) { return with_sign_of(either(is_nan(x), x, angle_of(min(abs(x), 1e30), 1.0)), x); }

float arc_sine(float x) {
    float a = abs(x);
    return either(is_nan(x) || a > 1.0, not_a_number(), with_sign_of(angle_of(a, sqrt((1.0 - a) * (1.0 + a))), x));
}

float arc_cosine(float x) {
    return either(is_nan(x) || abs(x) > 1.0, not_a_number(), 2.0 * angle_of(sqrt(1.0 - x), sqrt(1.0 + x)));
}
