// Compilers assume that there is no NaN, and min, max and isnan may drop it, so these test the bits.

bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }

bool is_inf(float x) { return (floatBitsToUint(x) & 0x7fffffffu) == 0x7f800000u; }

bool ordered(float a, float b) { return !is_nan(a) && !is_nan(b); }

float not_a_number() { return uintBitsToFloat(0x7fc00000u); }

float infinity() { return uintBitsToFloat(0x7f800000u); }

float min_nan(float a, float b) { return either(is_nan(a), a, either(is_nan(b), b, min(a, b))); }

float max_nan(float a, float b) { return either(is_nan(a), a, either(is_nan(b), b, max(a, b))); }

// Select before this and not after: with AVX-512, llvmpipe (LLVM 15) has miscompiled a selection of its result.
float with_sign_of(float x, float from) {
    return uintBitsToFloat((floatBitsToUint(x) & 0x7fffffffu) | (floatBitsToUint(from) & 0x80000000u));
}

// The nearest float16, ties to even. packHalf2x16 may truncate, and GL 3.3 lacks it.
float round_half(float x) {
    uint bits = floatBitsToUint(abs(x));
    float normal = uintBitsToFloat((bits + 0xfffu + ((bits >> 13) & 1u)) & 0xffffe000u);
    float subnormal = roundEven(abs(x) * 16777216.0) * 5.9604644775390625e-8;
    float rounded = either(bits >= 0x477ff000u, uintBitsToFloat(0x7f800000u), either(bits < 0x38800000u, subnormal, normal));
    return with_sign_of(either(is_nan(x), x, rounded), x);
}

// A negative float wraps, as it does on a CPU; GLSL leaves it undefined.
uint to_unsigned(float x) { return either(x < 0.0, 0u - uint(abs(x)), uint(abs(x))); }

// NVIDIA turns float(uint(i)) into float(i), and the reverse. In two halves the sign survives, with one rounding still.
float to_float(uint x) { return float(x >> 16) * 65536.0 + float(x & 0xffffu); }
float to_float(int x) { return float(x >> 16) * 65536.0 + float(x & 0xffff); }

// a * b modulo m, for a quotient below 2^25. Floats estimate it, and what that leaves is exact though its terms wrap.
uint times_modulo(uint a, uint b, uint m) { return (a * b - uint(float(a) * float(b) / float(m)) * m + 64u * m) % m; }

// Exact, however large the quotient: the mantissa of a, times 2 to the gap in exponents, modulo the mantissa of b.
float trunc_fmod(float a, float b) {
    uint x = floatBitsToUint(a) & 0x7fffffffu, y = floatBitsToUint(b) & 0x7fffffffu;
    if (x >= 0x7f800000u || y > 0x7f800000u || y < 0x800000u) return not_a_number();
    if (x < y) return a;
    uint gap = (x >> 23) - (y >> 23), modulus = (y & 0x7fffffu) | 0x800000u;
    uint scale = (1u << (gap >> 3)) % modulus;
    scale = times_modulo(scale, scale << ((gap >> 2) & 1u), modulus);
    scale = times_modulo(scale, scale << ((gap >> 1) & 1u), modulus);
    scale = times_modulo(scale, scale << (gap & 1u), modulus);
    uint rest = times_modulo(scale, (x & 0x7fffffu) | 0x800000u, modulus);
    return with_sign_of(float(rest) / 8388608.0 * uintBitsToFloat(y & 0x7f800000u), a);
}

float floor_fmod(float a, float b) {
    float rest = trunc_fmod(a, b);
    return either(is_nan(rest), rest, either(rest == 0.0, with_sign_of(0.0, b), either((rest < 0.0) != (b < 0.0), rest + b, rest)));
}

// Drivers multiply by a reciprocal, so 21 / 7 may fall just short of 3, and a Floor or a Cast would then give 2.
// The reciprocal of a divisor above 2^126 would be flushed to zero, so such a divisor and its dividend are quartered.
float whole_div(float a, float b) {
    bool vast = abs(b) > 8e37;
    float ratio = either(vast, a * 0.25, a) / either(vast, b * 0.25, b), nearest = roundEven(ratio);
    return !is_nan(ratio) && floor(b) == b && abs(a) < 16777216.0 && nearest * b == a ? nearest : ratio;
}
