// The counterparts of powers.glsl, to a few units in the last place. GLSL gives doubles only arithmetic and sqrt.

// exp(x) - 1 by Taylor's series, for x within 0.35 of zero.
double exp_series(double x) {
    double sum = ((1.0lf / 6227020800.0lf * x + 1.0lf / 479001600.0lf) * x + 1.0lf / 39916800.0lf) * x + 1.0lf / 3628800.0lf;
    sum = ((sum * x + 1.0lf / 362880.0lf) * x + 1.0lf / 40320.0lf) * x + 1.0lf / 5040.0lf;
    sum = ((sum * x + 1.0lf / 720.0lf) * x + 1.0lf / 120.0lf) * x + 1.0lf / 24.0lf;
    sum = (sum * x + 1.0lf / 6.0lf) * x + 1.0lf / 2.0lf;
    return x + x * x * sum;
}

// x as a number of times log(2), and a rest within half of that. The first part of log(2) has 32 bits, so its multiples
// are exact.
double within_octave(double x, out int octaves) {
    double held = clamp(x, -800.0lf, 800.0lf), whole = roundEven(held * 1.4426950408889634lf);
    precise double rest = (held - whole * 0.6931471803691238lf) - whole * 1.9082149292705877e-10lf;
    octaves = int(whole);
    return rest;
}

// exp(x) times a small power of two.
double scaled_exponential(double x, int exponent) {
    int octaves;
    double rest = within_octave(x, octaves);
    return keeping_nan(x, times_two_to_the(1.0lf + exp_series(rest), octaves + exponent));
}

double double_exponential(double x) { return scaled_exponential(x, 0); }

double double_exp_minus_one(double x) {
    int octaves;
    double part = exp_series(within_octave(x, octaves)), scale = two_to_the(clamp(octaves, -60, 60));
    precise double near = scale * part + (scale - 1.0lf);
    return keeping_nan(x, double_either(octaves < 60, near, times_two_to_the(1.0lf + part, octaves)));
}

// log((1 + z) / (1 - z)), for z within 0.18 of zero.
double double_log_of_ratio(double z) {
    double w = z * z;
    double sum = ((1.0lf / 21.0lf * w + 1.0lf / 19.0lf) * w + 1.0lf / 17.0lf) * w + 1.0lf / 15.0lf;
    sum = ((sum * w + 1.0lf / 13.0lf) * w + 1.0lf / 11.0lf) * w + 1.0lf / 9.0lf;
    sum = ((sum * w + 1.0lf / 7.0lf) * w + 1.0lf / 5.0lf) * w + 1.0lf / 3.0lf;
    return 2.0lf * (z + z * w * sum);
}

// A positive number as 2^octaves times a mantissa from sqrt(1/2) to sqrt(2), of which this is the logarithm.
double log_of_mantissa(double x, out int octaves) {
    bool subnormal = exponent_field(x) == 0;
    uvec2 bits = unpackDouble2x32(double_either(subnormal, to_double(unpackDouble2x32(x)), x));
    int exponent = (int(bits.y) - 0x3fe6a09e) >> 20;
    double mantissa = packDouble2x32(uvec2(bits.x, bits.y - (uint(exponent) << 20)));
    octaves = exponent - either(subnormal, 1074, 0);
    return double_log_of_ratio((mantissa - 1.0lf) / (mantissa + 1.0lf));
}

double double_natural_log(double x) {
    int octaves;
    double part = log_of_mantissa(x, octaves), finite = part + double(octaves) * 0.6931471805599453lf;
    uvec2 bits = unpackDouble2x32(x);
    double special = double_either(bits == uvec2(0u, 0x7ff00000u), x, double_not_a_number());
    return double_either(magnitude_bits(x) == uvec2(0u), -double_infinity(), double_either(bits.y < 0x7ff00000u, finite, special));
}

double double_log_one_plus(double x) {
    bool near = !double_is_nan(x) && abs(x) < 0.29lf;
    return double_either(near, double_log_of_ratio(x / (2.0lf + x)), double_natural_log(1.0lf + x));
}

double double_sigmoid(double x) {
    double e = double_exponential(-abs(x));
    return keeping_nan(x, double_either(x < 0.0lf, e, 1.0lf) / (1.0lf + e));
}

double double_stable_tanh(double x) {
    double e = double_exp_minus_one(-2.0lf * min(abs(x), 20.0lf));
    return double_with_sign_of(keeping_nan(x, double_either(abs(x) >= 20.0lf, 1.0lf, e / (e + 2.0lf))), x);
}

// Taylor's series below 0.5. From there to 6, erfc(a) exp(a^2) is interpolated at 18 Chebyshev nodes of (a - 2) / (a + 2).
double double_error_function(double x) {
    double a = min(abs(x), 6.0lf), w = a * a, t = (a - 2.0lf) / (a + 2.0lf);
    double near = ((-1.0lf / 918086400.0lf * w + 1.0lf / 76204800.0lf) * w - 1.0lf / 6894720.0lf) * w + 1.0lf / 685440.0lf;
    near = ((near * w - 1.0lf / 75600.0lf) * w + 1.0lf / 9360.0lf) * w - 1.0lf / 1320.0lf;
    near = ((near * w + 1.0lf / 216.0lf) * w - 1.0lf / 42.0lf) * w + 1.0lf / 10.0lf;
    near = (near * w - 1.0lf / 3.0lf) * w + 1.0lf;
    double tail = ((-3.293367922046562e-07lf * t - 5.04571132574258e-07lf) * t + 1.0557849981880937e-06lf) * t + 3.778302790211546e-06lf;
    tail = ((tail * t + 1.4479562897572209e-06lf) * t - 1.3965939699241742e-05lf) * t - 2.7592650029862432e-05lf;
    tail = ((tail * t + 2.7525148521881573e-05lf) * t + 0.00017436285513930343lf) * t + 4.3555641243885816e-05lf;
    tail = ((tail * t - 0.0009819771553749572lf) * t - 0.0008471432535586284lf) * t + 0.006997461744502038lf;
    tail = ((tail * t + 0.0037328924044099385lf) * t - 0.0789785810158316lf) * t + 0.2416581942424656lf;
    tail = (tail * t - 0.4271858474139578lf) * t + 0.25539567631050575lf;
    double size = double_either(a < 0.5lf, 1.1283791670955126lf * a * near, 1.0lf - tail * double_exponential(-w));
    return double_with_sign_of(keeping_nan(x, size), x);
}

// Of a positive, finite base. The exponent times the base's octaves is exact in two parts, so the error grows only with
// the power of the mantissa.
double positive_power(double base, double exponent) {
    int octaves, more;
    double part = log_of_mantissa(base, octaves), count = double(octaves);
    double estimate = exponent * (part + count * 0.6931471805599453lf);
    double high = packDouble2x32(unpackDouble2x32(exponent) & uvec2(0xf8000000u, 0xffffffffu));
    precise double whole = roundEven(high * count), fraction = (high * count - whole) + (exponent - high) * count;
    double rest = within_octave(exponent * part + fraction * 0.6931471805599453lf, more);
    double finite = times_two_to_the(1.0lf + exp_series(rest), int(whole) + more);
    return double_either(abs(estimate) < 750.0lf, finite, double_either(estimate > 0.0lf, double_infinity(), 0.0lf));
}

double double_power(double base, double exponent) {
    if (!double_ordered(base, exponent)) {
        bool one = (!double_is_nan(base) && base == 1.0lf) || (!double_is_nan(exponent) && exponent == 0.0lf);
        return double_either(one, 1.0lf, double_not_a_number());
    }
    double a = abs(base), n = abs(exponent), result;
    bool whole = floor(n) == n, odd = whole && floor(n * 0.5lf) * 2.0lf != n;
    if (whole && n < 64.0lf) {
        int bits = int(n);
        double square = a * a, fourth = square * square, eighth = fourth * fourth, sixteenth = eighth * eighth;
        result = double_either((bits & 1) != 0, a, 1.0lf) * double_either((bits & 2) != 0, square, 1.0lf)
            * double_either((bits & 4) != 0, fourth, 1.0lf) * double_either((bits & 8) != 0, eighth, 1.0lf)
            * double_either((bits & 16) != 0, sixteenth, 1.0lf) * double_either((bits & 32) != 0, sixteenth * sixteenth, 1.0lf);
        if (exponent < 0.0lf) result = 1.0lf / result;
    } else if (a == 0.0lf || double_is_inf(a) || double_is_inf(n)) {
        result = double_either(a == 1.0lf, 1.0lf, double_either((a > 1.0lf) == (exponent > 0.0lf), double_infinity(), 0.0lf));
    } else {
        result = double_either(base < 0.0lf && !whole, double_not_a_number(), positive_power(a, exponent));
    }
    return double_with_sign_of(result, double_either(odd, base, 1.0lf));
}

double double_hyperbolic_sine(double x) {
    double a = abs(x), e = double_exp_minus_one(min(a, 20.0lf));
    double size = double_either(a < 20.0lf, 0.5lf * (e + e / (e + 1.0lf)), scaled_exponential(a, -1));
    return double_with_sign_of(keeping_nan(x, size), x);
}

double double_hyperbolic_cosine(double x) {
    double e = scaled_exponential(abs(x), -1);
    return e + 0.25lf / e;
}

// Past 1e9 a square is as good as the square plus 1.
double double_area_sine(double x) {
    double a = abs(x);
    if (double_is_nan(x)) return x;
    if (a > 1e9lf) return double_with_sign_of(double_natural_log(a) + 0.6931471805599453lf, x);
    return double_with_sign_of(double_log_one_plus(a + a * a / (1.0lf + sqrt(1.0lf + a * a))), x);
}

double double_area_cosine(double x) {
    precise double t = x - 1.0lf;
    if (double_is_nan(x) || x < 1.0lf) return double_not_a_number();
    if (x > 1e9lf) return double_natural_log(x) + 0.6931471805599453lf;
    return double_log_one_plus(t + sqrt(t * (x + 1.0lf)));
}

double double_area_tangent(double x) {
    double a = abs(x);
    if (double_is_nan(x) || a > 1.0lf) return double_not_a_number();
    double size = double_either(a == 1.0lf, double_infinity(), 0.5lf * double_log_one_plus(2.0lf * a / (1.0lf - a)));
    return double_with_sign_of(size, x);
}
