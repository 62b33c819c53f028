// GLSL leaves / and % undefined for negative operands and for zero. These divide magnitudes, and give 0 for zero.

int magnitude(int x) { return either(x < 0, -x, x); }
uint magnitude(uint x) { return x; }

uint trunc_div(uint a, uint b) { return either(b == 0u, 0u, a / max(b, 1u)); }
int trunc_div(int a, int b) {
    int whole = int(trunc_div(uint(magnitude(a)), uint(magnitude(b))));
    return either((a < 0) != (b < 0), -whole, whole);
}

uint trunc_mod(uint a, uint b) { return either(b == 0u, 0u, a % max(b, 1u)); }
int trunc_mod(int a, int b) { return either(b == 0, 0, a - b * trunc_div(a, b)); }

uint floor_div(uint a, uint b) { return trunc_div(a, b); }
int floor_div(int a, int b) { return trunc_div(a, b) - int(trunc_mod(a, b) != 0 && (a < 0) != (b < 0)); }

uint floor_mod(uint a, uint b) { return trunc_mod(a, b); }
int floor_mod(int a, int b) { return either(b == 0, 0, a - b * floor_div(a, b)); }

// Shifting by the whole width or more is undefined too.
uint shift_left(uint a, uint b) { return either(b > 31u, 0u, a << (b & 31u)); }
int shift_left(int a, int b) { return int(shift_left(uint(a), uint(b))); }

uint shift_right(uint a, uint b) { return either(b > 31u, 0u, a >> (b & 31u)); }
int shift_right(int a, int b) { return a >> min(uint(b), 31u); }

// A fixed count unrolls, so it takes none of the trips that llvmpipe allows an invocation.
uint integer_power(uint base, uint exponent) {
    uint result = 1u;
    for (int bit = 0; bit < 32; bit++) {
        result *= ((exponent >> bit) & 1u) != 0u ? base : 1u;
        base *= base;
    }
    return result;
}
int integer_power(int base, int exponent) {
    return either(exponent < 0 && magnitude(base) != 1, 0, int(integer_power(uint(base), uint(magnitude(exponent)))));
}
