// The counterparts of floats.glsl for doubles. `double_` before a name gives that function for doubles.

double double_either(bool test, double a, double b) { return test ? a : b; }

uvec2 magnitude_bits(double x) { return unpackDouble2x32(x) & uvec2(0xffffffffu, 0x7fffffffu); }

// As it is stored: 1023 for 1.
int exponent_field(double x) { return int(magnitude_bits(x).y >> 20); }

// Of a normal number, as an integer of 53 bits.
uvec2 mantissa_of(double x) { return (unpackDouble2x32(x) & uvec2(0xffffffffu, 0xfffffu)) | uvec2(0u, 0x100000u); }

bool double_is_nan(double x) { return (magnitude_bits(x).y | uint(magnitude_bits(x).x != 0u)) > 0x7ff00000u; }

bool double_is_inf(double x) { return magnitude_bits(x) == uvec2(0u, 0x7ff00000u); }

bool double_ordered(double a, double b) { return !double_is_nan(a) && !double_is_nan(b); }

double double_not_a_number() { return packDouble2x32(uvec2(0u, 0x7ff80000u)); }

double double_infinity() { return packDouble2x32(uvec2(0u, 0x7ff00000u)); }

// `result`, unless `x` is NaN.
double keeping_nan(double x, double result) { return double_either(double_is_nan(x), x, result); }

double double_min_nan(double a, double b) { return keeping_nan(a, keeping_nan(b, min(a, b))); }

double double_max_nan(double a, double b) { return keeping_nan(a, keeping_nan(b, max(a, b))); }

double double_with_sign_of(double x, double from) {
    return packDouble2x32(magnitude_bits(x) | (unpackDouble2x32(from) & uvec2(0u, 0x80000000u)));
}

// Both words are hidden, or a compiler could still tell that two values are equal or that one is zero.
double double_of_bits(uvec2 bits) { return packDouble2x32(bits + floatBitsToUint(sealed(0.0))); }

double double_sealed(double x) { return double_of_bits(unpackDouble2x32(x)); }

double double_sealed_apart(double x) { return packDouble2x32(unpackDouble2x32(x) + floatBitsToUint(sealed_apart(0.0))); }

// For an exponent from -1022 to 1023.
double two_to_the(int exponent) { return packDouble2x32(uvec2(0u, uint(exponent + 1023) << 20)); }

// In two steps, so that only the result can overflow.
double times_two_to_the(double x, int exponent) {
    precise double scaled = (x * two_to_the(exponent >> 1)) * two_to_the(exponent - (exponent >> 1));
    return scaled;
}

// In halves for the reason that to_float gives. Only the last sum of a pair rounds.
double to_double(uint x) { precise double sum = double(x >> 16) * 65536.0lf + double(x & 0xffffu); return sum; }
double to_double(int x) { precise double sum = double(x >> 16) * 65536.0lf + double(x & 0xffff); return sum; }
double to_double(uvec2 x) { precise double sum = to_double(x.y) * 4294967296.0lf + to_double(x.x); return sum; }
double to_double(ivec2 x) { precise double sum = to_double(x.y) * 4294967296.0lf + to_double(uint(x.x)); return sum; }

uvec2 double_to_pair(double x, int width) {
    bool negative = unpackDouble2x32(x).y >= 0x80000000u;
    return pair_of_mantissa(negative, pair_shift_left(mantissa_of(x), 11u), exponent_field(x) - 1023, width);
}

// Rounding to a float first would move a number that is just off a tie onto it.
double double_round_half(double x) {
    int last_place = clamp(exponent_field(x) - 1023, -14, 16) - 10;
    return double(round_half(float(roundEven(x * two_to_the(-last_place)) * two_to_the(last_place))));
}

// Drivers may multiply by a reciprocal, as they do for floats.
double double_whole_div(double a, double b) {
    bool vast = abs(b) > 4e307lf;
    double ratio = double_either(vast, a * 0.25lf, a) / double_either(vast, b * 0.25lf, b), nearest = roundEven(ratio);
    bool is_whole = !double_is_nan(ratio) && floor(b) == b && abs(a) < 9007199254740992.0lf && nearest * b == a;
    return double_either(is_whole, nearest, ratio);
}

// a * b modulo m, for a quotient below 2^55. Doubles estimate it within 32, and then again for what that leaves, which is
// exact though its terms wrap.
uvec2 pair_times_modulo(uvec2 a, uvec2 b, uvec2 m) {
    uvec2 estimate = double_to_pair(to_double(a) * to_double(b) / to_double(m), 64);
    ivec2 rest = ivec2(pair_sub(pair_mul(a, b), pair_mul(estimate, m)));
    int nearest = int(roundEven(to_double(rest) / to_double(m)));
    rest = pair_sub(rest, pair_mul(pair_extend(nearest), ivec2(m)));
    return pair_either(rest.y < 0, pair_add(uvec2(rest), m), uvec2(rest));
}

uvec2 squared_modulo(uvec2 a, uint doubled, uvec2 m) { return pair_times_modulo(a, pair_shift_left(a, doubled & 1u), m); }

// Exact, by the method of trunc_fmod.
double double_trunc_fmod(double a, double b) {
    int top = exponent_field(a), bottom = exponent_field(b);
    if (top == 0x7ff || double_is_nan(b) || bottom == 0) return double_not_a_number();
    if (pair_less(magnitude_bits(a), magnitude_bits(b))) return a;
    uint gap = uint(top - bottom);
    uvec2 m = mantissa_of(b), scale = uvec2(1u << (gap >> 6), 0u);
    scale = squared_modulo(squared_modulo(squared_modulo(scale, gap >> 5, m), gap >> 4, m), gap >> 3, m);
    scale = squared_modulo(squared_modulo(squared_modulo(scale, gap >> 2, m), gap >> 1, m), gap, m);
    return double_with_sign_of(times_two_to_the(to_double(pair_times_modulo(scale, mantissa_of(a), m)), bottom - 1075), a);
}

double double_floor_fmod(double a, double b) {
    double rest = double_trunc_fmod(a, b), moved = double_either((rest < 0.0lf) != (b < 0.0lf), rest + b, rest);
    return keeping_nan(rest, double_either(rest == 0.0lf, double_with_sign_of(0.0lf, b), moved));
}
