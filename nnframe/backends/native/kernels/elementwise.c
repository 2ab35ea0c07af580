// These kernels add two arrays, and round to float16.
#include "vector.h"

typedef struct {
    Array a, b, out;
} Add;

static void add_span(const void *job, Span span) {
    const Add op = *(const Add *)job;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES)
        store_n(op.out.data + i, load_n(op.a.data + i, n) + load_n(op.b.data + i, n), n);
}

static Error add(Call *call, Add op) {
    REQUIRE(same_shape(op.a, op.b) && same_shape(op.a, op.out));
    parallel(call, add_span, &op, op.a.size, grain_for(1));
    return NULL;
}

typedef struct {
    Array x, out;
} RoundToHalf;

// float16 has 13 bits fewer, so adding 2^13 times a number's power of two rounds them away. Its
// subnormals are spaced as its numbers at 2^-14 are, and its largest number is 65504.
static void round_to_half_span(const void *job, Span span) {
    const RoundToHalf op = *(const RoundToHalf *)job;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats x = load_n(op.x.data + i, n), power = (Floats)((Ints)x & 0x7F800000);
        Floats rounder = clamp_max(clamp_min(power, splat(0x1p-14f)), splat(0x1p16f)) * 0x1p13f;
        Floats rounded = vector_abs(x) + rounder - rounder;
        rounded = where(rounded > 65504, splat(INFINITY), rounded);
        store_n(op.out.data + i, (Floats)((Ints)rounded | ((Ints)x & INT32_MIN)), n);
    }
}

static Error round_to_half(Call *call, RoundToHalf op) {
    REQUIRE(same_shape(op.x, op.out));
    parallel(call, round_to_half_span, &op, op.x.size, grain_for(1));
    return NULL;
}
