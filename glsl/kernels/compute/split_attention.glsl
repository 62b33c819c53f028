// A work group takes one query through GROUP keys: each invocation scores a key, and then sums one texel of some of the
// values. It writes the weighted sum, and after that the greatest score and the sum of weights, both relative to it.
layout(local_size_x = GROUP) in;

#define MINUS_INFINITY uintBitsToFloat(0xff800000u)
#define SLICES (GROUP / TEXEL_LANES)

shared vec4 query[QUADS], partials[GROUP];
shared float weights[GROUP];

void main() {
    int self = int(gl_LocalInvocationIndex), part = remainder(group_number(), PARTS);
    int row = remainder(quotient(group_number(), PARTS), ROWS), head = quotient(group_number(), PARTS * ROWS);
    if (head >= HEADS) return;
    if (self < QUADS) query[self] = load_query(head, row, self);
    synchronize();
    int first_key = part * GROUP, key = min(first_key + self, KEY_COUNT - 1);
    vec4 products = vec4(0.0);
    UNROLL for (int quad = 0; quad < QUADS; quad++) {
        products += query[quad] * load_key(head, key, quad);
    }
    float score = score_of(head, row, key, products.x + products.y + products.z + products.w);
    score = first_key + self < KEY_COUNT ? score : MINUS_INFINITY;
    float greatest = team_max(score);
    // Where every key is masked out, subtracting the greatest score would give NaN.
    float weight = exp(score - (floatBitsToUint(greatest) == 0xff800000u ? 0.0 : greatest));
    weights[self] = weight;
    float total = team_add(weight);
    synchronize();
    int texel = min(remainder(self, TEXEL_LANES), TEXELS - 1);
    vec4 sum = vec4(0.0);
    UNROLL for (int i = 0; i < TEXEL_LANES; i++) {
        int own = i * SLICES + quotient(self, TEXEL_LANES);
        vec4 value = load_value(head, min(first_key + own, KEY_COUNT - 1), texel);
        sum += mix(vec4(0.0), value, bvec4(first_key + own < KEY_COUNT)) * weights[own];
    }
    partials[self] = sum;
    synchronize();
    if (self <= TEXELS) {
        sum = vec4(0.0);
        for (int slice = 0; slice < SLICES; slice++) sum += partials[slice * TEXEL_LANES + texel];
        vec4 result = self < TEXELS ? sum : vec4(greatest, total, 0.0, 0.0);
        write(offset_of(head, row, part, self), finish(head, row, part, self, result));
    }
}
