// Dropout makes the same mask as the NumPy op.
#include "vector.h"

typedef struct {
    Array x;
    double rate;
    Array seed, y;
} Dropout;

INLINE Bits hash_positions(uint32_t first, uint32_t seed) {
    Bits bits = ((Bits)LANE_NUMBERS + first) * 0x9E3779B9 + seed;
    bits = (bits ^ bits >> 16) * 0x85EBCA6B;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35;
    return bits ^ bits >> 16;
}

static void dropout_span(const void *job, Span span) {
    const Dropout op = *(const Dropout *)job;
    uint32_t threshold = op.rate * 0x1p32, seed = op.seed.integers[0];
    Floats gain = splat(1 / (1 - op.rate));
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats factor = where(hash_positions(i, seed) >= threshold, gain, splat(0));
        store_n(op.y.data + i, load_n(op.x.data + i, n) * factor, n);
    }
}

static Error dropout(Call *call, Dropout op) {
    REQUIRE(same_shape(op.x, op.y));
    REQUIRE(op.rate >= 0 && op.rate < 1);
    REQUIRE(is_vector(op.seed, 1) && all_in_range(op.seed, 0, INT64_C(1) << 32));
    parallel(call, dropout_span, &op, op.x.size, grain_for(1));
    return NULL;
}
