// 64-bit integers as two words, the low one in x: an ivec2 is signed, and a uvec2 is not. WebGL2 has no carries, wide
// products or bit counts. Nothing here loops, so it takes none of the trips that llvmpipe allows an invocation.

uvec2 pair_either(bool test, uvec2 a, uvec2 b) { return test ? a : b; }
ivec2 pair_either(bool test, ivec2 a, ivec2 b) { return test ? a : b; }

ivec2 pair_extend(int a) { return ivec2(a, a >> 31); }

// It saturates, so that an index which is out of range stays so.
int pair_to_index(ivec2 a) { return either(a.y == a.x >> 31, a.x, (a.y >> 31) ^ 0x7fffffff); }
int pair_to_index(uvec2 a) { return int(either(a.y == 0u, min(a.x, 0x7fffffffu), 0x7fffffffu)); }

uvec2 pair_add(uvec2 a, uvec2 b) { return a + b + uvec2(0u, uint(a.x + b.x < a.x)); }
ivec2 pair_add(ivec2 a, ivec2 b) { return ivec2(pair_add(uvec2(a), uvec2(b))); }

uvec2 pair_sub(uvec2 a, uvec2 b) { return a - b - uvec2(0u, uint(a.x < b.x)); }
ivec2 pair_sub(ivec2 a, ivec2 b) { return ivec2(pair_sub(uvec2(a), uvec2(b))); }

uvec2 pair_mul(uvec2 a, uvec2 b) { return uvec2(a.x * b.x, high_product(a.x, b.x) + a.x * b.y + a.y * b.x); }
ivec2 pair_mul(ivec2 a, ivec2 b) { return ivec2(pair_mul(uvec2(a), uvec2(b))); }

uvec2 pair_negated_if(bool test, uvec2 a) { return pair_either(test, pair_sub(uvec2(0u), a), a); }

uvec2 pair_abs(uvec2 a) { return a; }
ivec2 pair_abs(ivec2 a) { return ivec2(pair_negated_if(a.y < 0, uvec2(a))); }

bool pair_less(uvec2 a, uvec2 b) { return either(a.y == b.y, a.x, a.y) < either(a.y == b.y, b.x, b.y); }
bool pair_less(ivec2 a, ivec2 b) { return pair_less(uvec2(a) ^ uvec2(0u, 0x80000000u), uvec2(b) ^ uvec2(0u, 0x80000000u)); }

bool pair_less_equal(uvec2 a, uvec2 b) { return !pair_less(b, a); }
bool pair_less_equal(ivec2 a, ivec2 b) { return !pair_less(b, a); }

uvec2 pair_min(uvec2 a, uvec2 b) { return pair_either(pair_less(a, b), a, b); }
ivec2 pair_min(ivec2 a, ivec2 b) { return pair_either(pair_less(a, b), a, b); }

uvec2 pair_max(uvec2 a, uvec2 b) { return pair_either(pair_less(a, b), b, a); }
ivec2 pair_max(ivec2 a, ivec2 b) { return pair_either(pair_less(a, b), b, a); }

// A count of 64 or more leaves zero, or the sign. Those past the width of a word are undefined in GLSL.
uvec2 pair_shift_left(uvec2 a, uint count) {
    uint within = count & 31u, low = a.x << within, high = (a.y << within) | ((a.x >> 1) >> (31u - within));
    return pair_either(count < 32u, uvec2(low, high), uvec2(0u, either(count < 64u, low, 0u)));
}
uvec2 pair_shift_left(uvec2 a, uvec2 b) { return pair_shift_left(a, either(b.y == 0u, b.x, 64u)); }
ivec2 pair_shift_left(ivec2 a, ivec2 b) { return ivec2(pair_shift_left(uvec2(a), uvec2(b))); }

uvec2 pair_shift_right(uvec2 a, uint count) {
    uint within = count & 31u, high = a.y >> within, low = (a.x >> within) | ((a.y << 1) << (31u - within));
    return pair_either(count < 32u, uvec2(low, high), uvec2(either(count < 64u, high, 0u), 0u));
}
uvec2 pair_shift_right(uvec2 a, uvec2 b) { return pair_shift_right(a, either(b.y == 0u, b.x, 64u)); }
ivec2 pair_shift_right(ivec2 a, ivec2 b) { return ivec2(pair_shift_right(uvec2(a ^ (a.y >> 31)), uvec2(b))) ^ (a.y >> 31); }

// The zero bits above the highest one. 63 for zero.
uint pair_leading_zeros(uvec2 a) {
    uint word = either(a.y == 0u, a.x, a.y), count = either(word < 0x10000u, 16u, 0u);
    count += either(word << count < 0x1000000u, 8u, 0u);
    count += either(word << count < 0x10000000u, 4u, 0u);
    count += either(word << count < 0x40000000u, 2u, 0u);
    return count + uint(word << count < 0x80000000u) + either(a.y == 0u, 32u, 0u);
}

// A step of long division in base 2^16, by a divisor whose top bit is set. Its upper half gives the digit or 1 or 2 more.
uint next_digit(inout uint rest, uint brought_down, uint divisor) {
    uint digit = rest / (divisor >> 16), left = ((rest - digit * (divisor >> 16)) << 16) | brought_down;
    uint taken = digit * (divisor & 0xffffu);
    uint excess = either(left < taken, either(taken - left > divisor, 2u, 1u), 0u);
    rest = left - taken + excess * divisor;
    return digit - excess;
}

// By a divisor that is not zero. One of a single word first divides the high word, and what remains takes two digits.
// Of a longer one the leading 32 bits give an estimate, which is right or one too large.
uvec2 pair_quotient(uvec2 a, uvec2 b) {
    bool is_word = b.y == 0u;
    uint zeros = pair_leading_zeros(b), divisor = pair_shift_left(b, zeros).y, high = a.y / max(b.x, 1u);
    uvec2 dividend = pair_either(is_word, pair_shift_left(uvec2(a.x, a.y - high * b.x), zeros & 31u), pair_shift_right(a, 1u));
    uint rest = dividend.y, upper = next_digit(rest, dividend.x >> 16, divisor);
    uint low = (upper << 16) | next_digit(rest, dividend.x & 0xffffu, divisor);
    uint under = max(low >> (31u - (zeros & 31u)), 1u) - 1u;
    uint whole = under + uint(!pair_less(pair_sub(a, pair_mul(uvec2(under, 0u), b)), b));
    return pair_either(is_word, uvec2(low, high), uvec2(whole, 0u));
}

// As in 32 bits, division by zero gives zero.
uvec2 pair_trunc_div(uvec2 a, uvec2 b) {
    bool by_zero = (b.x | b.y) == 0u;
    return pair_either(by_zero, b, pair_quotient(a, uvec2(b.x + uint(by_zero), b.y)));
}
ivec2 pair_trunc_div(ivec2 a, ivec2 b) {
    return ivec2(pair_negated_if((a.y ^ b.y) < 0, pair_trunc_div(uvec2(pair_abs(a)), uvec2(pair_abs(b)))));
}

uvec2 pair_trunc_mod(uvec2 a, uvec2 b) { return pair_either((b.x | b.y) == 0u, b, pair_sub(a, pair_mul(b, pair_trunc_div(a, b)))); }
ivec2 pair_trunc_mod(ivec2 a, ivec2 b) { return pair_either((b.x | b.y) == 0, b, pair_sub(a, pair_mul(b, pair_trunc_div(a, b)))); }

uvec2 pair_floor_div(uvec2 a, uvec2 b) { return pair_trunc_div(a, b); }
ivec2 pair_floor_div(ivec2 a, ivec2 b) {
    ivec2 whole = pair_trunc_div(a, b);
    bool is_over = all(bvec3((a.y ^ b.y) < 0, (b.x | b.y) != 0, pair_mul(whole, b) != a));
    return pair_sub(whole, ivec2(int(is_over), 0));
}

uvec2 pair_floor_mod(uvec2 a, uvec2 b) { return pair_trunc_mod(a, b); }
ivec2 pair_floor_mod(ivec2 a, ivec2 b) {
    ivec2 rest = pair_trunc_mod(a, b);
    return pair_either(all(bvec2((rest.y ^ b.y) < 0, (rest.x | rest.y) != 0)), pair_add(rest, b), rest);
}

void take_bit(inout uvec2 result, inout uvec2 base, uint bits) {
    result = pair_mul(result, pair_either((bits & 1u) != 0u, base, uvec2(1u, 0u)));
    base = pair_mul(base, base);
}

void take_five_bits(inout uvec2 result, inout uvec2 base, uint bits) {
    take_bit(result, base, bits);
    take_bit(result, base, bits >> 1);
    take_bit(result, base, bits >> 2);
    take_bit(result, base, bits >> 3);
    take_bit(result, base, bits >> 4);
}

// Twenty squarings leave of an even base 0, and of an odd one 1 + t where 2^22 divides t. As t cubed wraps to 0, three
// terms of the binomial series give the power for the rest of the exponent.
uvec2 pair_pow(uvec2 base, uvec2 exponent) {
    uvec2 result = uvec2(1u, 0u), rest = pair_shift_right(exponent, 20u);
    take_five_bits(result, base, exponent.x);
    take_five_bits(result, base, exponent.x >> 5);
    take_five_bits(result, base, exponent.x >> 10);
    take_five_bits(result, base, exponent.x >> 15);
    uvec2 t = base ^ uvec2(1u, 0u), choices = uvec2((rest.x * (rest.x - 1u)) >> 1, 0u);
    uvec2 series = pair_mul(t, pair_add(rest, pair_mul(choices, t))) | uvec2(1u, 0u);
    return pair_mul(result, pair_either(base.x == 0u, uvec2(uint((rest.x | rest.y) == 0u), 0u), series));
}
ivec2 pair_pow(ivec2 base, ivec2 exponent) {
    bool is_fraction = all(bvec2(exponent.y < 0, pair_abs(base) != ivec2(1, 0)));
    return pair_either(is_fraction, ivec2(0), ivec2(pair_pow(uvec2(base), uvec2(pair_abs(exponent)))));
}

// The leading 32 bits, with the last one set if any below it is, round as the whole number does.
float pair_to_float(uvec2 a) {
    uint zeros = pair_leading_zeros(a);
    uvec2 leading = pair_shift_left(a, zeros);
    return to_float(leading.y | uint(leading.x != 0u)) * uintBitsToFloat((159u - zeros) << 23);
}
float pair_to_float(ivec2 a) { return with_sign_of(pair_to_float(uvec2(pair_abs(a))), intBitsToFloat(a.y)); }

// The whole part of a mantissa whose top bit stands for 2^exponent. As on an x86, a negative number wraps, and one of
// more than `width` bits, or NaN, gives 2^63.
uvec2 pair_of_mantissa(bool negative, uvec2 mantissa, int exponent, int width) {
    uvec2 whole = pair_negated_if(negative, pair_shift_right(mantissa, uint(63 - exponent)));
    return pair_either(exponent < width, whole, uvec2(0u, 0x80000000u));
}

uvec2 float_to_pair(float x, int width) {
    int bits = floatBitsToInt(x);
    return pair_of_mantissa(bits < 0, uvec2(0u, (uint(bits) << 8) | 0x80000000u), ((bits >> 23) & 0xff) - 127, width);
}
