// Dropout makes the same mask as the NumPy op.
#pragma once

#include "vector.h"

typedef struct {
    uint32_t threshold, seed;
    float gain;
} DropoutMask;

static bool is_mask(double rate, Array seed) {
    return rate >= 0 && rate < 1 && is_vector(seed, 1) && all_in_range(seed, 0, INT64_C(1) << 32);
}

static DropoutMask mask_for(double rate, Array seed) {
    return (DropoutMask){rate * 0x1p32, seed.integers[0], 1 / (1 - rate)};
}

// These are the factors at the positions first, first + step, and so on.
INLINE Floats mask_factors(DropoutMask mask, uint32_t first, uint32_t step) {
    if (!mask.threshold) return splat(mask.gain);
    Bits bits = (Bits)LANE_NUMBERS * (step * 0x9E3779B9) + (first * 0x9E3779B9 + mask.seed);
    bits = (bits ^ bits >> 16) * 0x85EBCA6B;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35;
    return where((bits ^ bits >> 16) >= mask.threshold, splat(mask.gain), splat(0));
}

INLINE void drop_out(DropoutMask mask, const float *x, float *y, long begin, long end) {
    for (long i = begin, n; (n = end - i) > 0; i += LANES)
        store_n(y + i, load_n(x + i, n) * mask_factors(mask, i, 1), n);
}
