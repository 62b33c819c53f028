// Exponentials, logarithms and what is made of them, to a few units in the last place on any driver.

// log((1 + z) / (1 - z)), for z within 0.18 of zero.
float log_of_ratio(float z) {
    float w = z * z;
    return 2.0 * z * (1.0 + w * (1.0 / 3.0 + w * (0.2 + w * (1.0 / 7.0 + w * (1.0 / 9.0)))));
}

// Some drivers bound only the absolute error of log, which near 1 is no bound at all.
float natural_log(float x) {
    uint bits = floatBitsToUint(x);
    bool subnormal = bits < 0x800000u;
    int normal = floatBitsToInt(either(subnormal, float(bits), x)), exponent = (normal - 0x3f3504f3) >> 23;
    float mantissa = intBitsToFloat(normal - exponent * 0x800000);  // from sqrt(1/2) to sqrt(2)
    float whole = float(exponent - (subnormal ? 149 : 0)) * 0.69314718056;
    float finite = log_of_ratio((mantissa - 1.0) / (mantissa + 1.0)) + whole;
    float special = either((bits << 1) == 0u, -infinity(), either(bits == 0x7f800000u, x, not_a_number()));
    return bits - 1u < 0x7f7fffffu ? finite : special;
}

// SwiftShader's built-in turns NaN into infinity.
float exponential(float x) { return either(is_nan(x), x, exp(x)); }

// Near zero, exp(x) - 1 and log(1 + x) cancel, so a series takes over.
float exp_minus_one(float x) {
    float series = x * (1.0 + x * (0.5 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x * (1.0 / 120.0 + x * (1.0 / 720.0))))));
    return either(is_nan(x), x, either(abs(x) < 0.25, series, exp(x) - 1.0));
}

float log_one_plus(float x) { return either(!is_nan(x) && abs(x) < 0.3, log_of_ratio(x / (2.0 + x)), natural_log(1.0 + x)); }

float sigmoid(float x) {
    float e = exp(-abs(x));
    return either(is_nan(x), x, (x < 0.0 ? e : 1.0) / (1.0 + e));
}

// The built-in overflows to NaN on some drivers and loses small values on others.
float stable_tanh(float x) {
    float e = exp_minus_one(-2.0 * min(abs(x), 10.0));
    return with_sign_of(either(is_nan(x), x, either(abs(x) >= 10.0, 1.0, e / (e + 2.0))), x);
}

// Taylor's series near zero, and Abramowitz and Stegun's 7.1.26 (error 1.5e-7) elsewhere.
float error_function(float x) {
    float a = min(abs(x), 5.0), w = a * a, t = 1.0 / (1.0 + 0.3275911 * a);
    float near = 1.1283791671 * a * (1.0 - w * (1.0 / 3.0 - w * (0.1 - w * (1.0 / 42.0 - w * (1.0 / 216.0 - w / 1320.0)))));
    float tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    return with_sign_of(either(is_nan(x), x, either(a < 0.5, near, 1.0 - tail * exp(-w))), x);
}

// The built-in is undefined for a base that is not positive, and inexact even for 5^3.
float power(float base, float exponent) {
    if (!ordered(base, exponent)) {
        bool one = (!is_nan(base) && base == 1.0) || (!is_nan(exponent) && exponent == 0.0);
        return either(one, 1.0, not_a_number());
    }
    float a = abs(base), n = abs(exponent), result = 1.0;
    bool whole = floor(n) == n, odd = whole && floor(n * 0.5) * 2.0 != n;
    if (whole && n < 64.0) {
        int bits = int(n);
        float square = a * a, fourth = square * square, eighth = fourth * fourth, sixteenth = eighth * eighth;
        result = ((bits & 1) != 0 ? a : 1.0) * ((bits & 2) != 0 ? square : 1.0) * ((bits & 4) != 0 ? fourth : 1.0)
            * ((bits & 8) != 0 ? eighth : 1.0) * ((bits & 16) != 0 ? sixteenth : 1.0)
            * either((bits & 32) != 0, sixteenth * sixteenth, 1.0);
        if (exponent < 0.0) result = 1.0 / result;
    } else if (a == 0.0 || is_inf(a) || is_inf(n)) {
        result = either(a == 1.0, 1.0, either((a > 1.0) == (exponent > 0.0), infinity(), 0.0));
    } else {
        result = either(base < 0.0 && !whole, not_a_number(), exp(exponent * natural_log(a)));
    }
    return either(odd, with_sign_of(result, base), result);
}

// Past 20 the smaller exponential is nothing, and halving inside the larger puts off its overflow.
float hyperbolic_sine(float x) {
    float a = abs(x), e = exp_minus_one(min(a, 20.0));
    return with_sign_of(either(is_nan(x), x, either(a < 20.0, 0.5 * (e + e / (e + 1.0)), exp(a - 0.69314718056))), x);
}

float hyperbolic_cosine(float x) {
    float a = abs(x), e = exp(min(a, 20.0));
    return either(is_nan(x), x, either(a < 20.0, 0.5 * (e + 1.0 / e), exp(a - 0.69314718056)));
}

float area_sine(float x) {
    float a = abs(x);
    if (is_nan(x)) return x;
    if (a > 1e4) return with_sign_of(natural_log(a) + 0.69314718056, x);
    return with_sign_of(log_one_plus(a + a * a / (1.0 + sqrt(1.0 + a * a))), x);
}

float area_cosine(float x) {
    float t = x - 1.0;
    if (is_nan(x) || x < 1.0) return not_a_number();
    return either(x > 1e4, natural_log(x) + 0.69314718056, log_one_plus(t + sqrt(t * (x + 1.0))));
}

float area_tangent(float x) {
    float a = abs(x);
    if (is_nan(x) || a > 1.0) return not_a_number();
    return with_sign_of(either(a == 1.0, infinity(), 0.5 * log_one_plus(2.0 * a / (1.0 - a))), x);
}
