// Compilers assume that there is no NaN, and min, max and isnan may drop it, so these test the bits.

bool is_nan(float x) { return (floatBitsToUint(x) & 0x7fffffffu) > 0x7f800000u; }

bool is_inf(float x) { return (floatBitsToUint(x) & 0x7fffffffu) == 0x7f800000u; }

bool ordered(float a, float b) { return !is_nan(a) && !is_nan(b); }

float not_a_number() { return uintBitsToFloat(0x7fc00000u); }

float min_nan(float a, float b) { return is_nan(a) ? a : is_nan(b) ? b : min(a, b); }

float max_nan(float a, float b) { return is_nan(a) ? a : is_nan(b) ? b : max(a, b); }

float with_sign_of(float x, float from) {
    return uintBitsToFloat((floatBitsToUint(x) & 0x7fffffffu) | (floatBitsToUint(from) & 0x80000000u));
}

// The nearest float16, ties to even. packHalf2x16 may truncate, and GL 3.3 lacks it.
float round_half(float x) {
    uint bits = floatBitsToUint(abs(x));
    float normal = uintBitsToFloat((bits + 0xfffu + ((bits >> 13) & 1u)) & 0xffffe000u);
    float subnormal = roundEven(abs(x) * 16777216.0) * 5.9604644775390625e-8;
    float rounded = bits >= 0x477ff000u ? uintBitsToFloat(0x7f800000u) : bits < 0x38800000u ? subnormal : normal;
    return is_nan(x) ? x : with_sign_of(rounded, x);
}

// A negative float wraps, as it does on a CPU; GLSL leaves it undefined.
uint to_unsigned(float x) { return x < 0.0 ? uint(int(x)) : uint(x); }

float natural_log(float x) {
    if (is_nan(x) || x < 0.0) return not_a_number();
    return x == 0.0 ? uintBitsToFloat(0xff800000u) : is_inf(x) ? x : log(x);
}

// Near zero, exp(x) - 1 and log(1 + x) cancel, so a series takes over.
float exp_minus_one(float x) {
    float series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0))))));
    return abs(x) < 0.25 ? series : exp(x) - 1.0;
}

float log_one_plus(float x) {
    float z = x / (2.0 + x), w = z * z;
    float series = 2.0 * z * (1.0 + w * (1.0 / 3.0 + w * (0.2 + w * (1.0 / 7.0 + w * (1.0 / 9.0)))));
    return !is_nan(x) && abs(x) < 0.3 ? series : natural_log(1.0 + x);
}

float sigmoid(float x) {
    float e = exp(-abs(x));
    return is_nan(x) ? x : (x < 0.0 ? e : 1.0) / (1.0 + e);
}

// The built-in overflows to NaN on some drivers and loses small values on others.
float stable_tanh(float x) {
    float e = exp_minus_one(-2.0 * min(abs(x), 10.0));
    return is_nan(x) ? x : with_sign_of(abs(x) >= 10.0 ? 1.0 : e / (e + 2.0), x);
}

// Taylor's series near zero, and Abramowitz and Stegun's 7.1.26 (error 1.5e-7) elsewhere.
float error_function(float x) {
    float a = min(abs(x), 5.0), w = a * a, t = 1.0 / (1.0 + 0.3275911 * a);
    float near = 1.1283791671 * a * (1.0 - w * (1.0 / 3.0 - w * (0.1 - w * (1.0 / 42.0 - w * (1.0 / 216.0 - w / 1320.0)))));
    float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return is_nan(x) ? x : with_sign_of(a < 0.5 ? near : 1.0 - tail * exp(-w), x);
}

// The built-in is undefined for a base that is not positive, and inexact even for 5^3.
float power(float base, float exponent) {
    if (!ordered(base, exponent)) {
        bool one = (!is_nan(base) && base == 1.0) || (!is_nan(exponent) && exponent == 0.0);
        return one ? 1.0 : not_a_number();
    }
    float a = abs(base), n = abs(exponent), result = 1.0;
    bool whole = floor(n) == n, odd = whole && floor(n * 0.5) * 2.0 != n;
    if (whole && n < 64.0) {
        int bits = int(n);
        float square = a * a, fourth = square * square, eighth = fourth * fourth, sixteenth = eighth * eighth;
        result = ((bits & 1) != 0 ? a : 1.0) * ((bits & 2) != 0 ? square : 1.0) * ((bits & 4) != 0 ? fourth : 1.0)
            * ((bits & 8) != 0 ? eighth : 1.0) * ((bits & 16) != 0 ? sixteenth : 1.0)
            * ((bits & 32) != 0 ? sixteenth * sixteenth : 1.0);
        if (exponent < 0.0) result = 1.0 / result;
    } else if (a == 0.0 || is_inf(a) || is_inf(n)) {
        result = a == 1.0 ? 1.0 : (a > 1.0) == (exponent > 0.0) ? uintBitsToFloat(0x7f800000u) : 0.0;
    } else {
        result = base < 0.0 && !whole ? not_a_number() : pow(a, exponent);
    }
    return odd ? with_sign_of(result, base) : result;
}

// The quotient may be off by one after an inexact division, so the remainder is put back in range.
float trunc_fmod(float a, float b) {
    if (!ordered(a, b) || is_inf(a) || b == 0.0) return not_a_number();
    float x = abs(a), y = abs(b), rest = x < y ? x : x - y * floor(x / y);
    return with_sign_of(rest < 0.0 ? rest + y : rest >= y ? rest - y : rest, a);
}

float floor_fmod(float a, float b) {
    float rest = trunc_fmod(a, b);
    return is_nan(rest) ? rest : rest == 0.0 ? with_sign_of(0.0, b) : (rest < 0.0) != (b < 0.0) ? rest + b : rest;
}

// Drivers multiply by a reciprocal, so 21 / 7 may fall just short of 3, and a Floor or a Cast would then give 2.
float whole_div(float a, float b) {
    float ratio = a / b, nearest = roundEven(ratio);
    return !is_nan(ratio) && floor(b) == b && abs(a) < 16777216.0 && nearest * b == a ? nearest : ratio;
}
