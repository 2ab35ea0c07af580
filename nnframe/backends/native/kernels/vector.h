// Vectors are as wide as the instruction set allows. All that differs between the sets is here.
#pragma once

#include <math.h>

#include "../pool.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define X86(name) _mm512_##name
#define EACH_LANE(f)                                                                               \
    f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), \
        f(15)
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define LANES 4
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES))); // Comparisons give -1 or 0.
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

// Lane i of the result is lane pick(i) of a followed by b.
#if defined(__clang__)
#define SHUFFLE(a, b, pick) __builtin_shufflevector(a, b, EACH_LANE(pick))
#else
#define SHUFFLE(a, b, pick) __builtin_shuffle(a, b, (Ints){EACH_LANE(pick)})
#endif

#define SAME_LANE(i) (i)
#define LOW_HALVES(i) ((i) / 2 + (i) % 2 * LANES)
#define HIGH_HALVES(i) (LOW_HALVES(i) + LANES / 2)

static const Ints LANE_NUMBERS = {EACH_LANE(SAME_LANE)};

INLINE Floats splat(float x) {
    return x - (Floats){0};
}

// Unlike splat, this keeps every bit, even of what would be a denormal.
INLINE Floats broadcast(const float *p) {
    uint32_t bits;
    memcpy(&bits, p, sizeof bits);
    return (Floats)(bits + (Bits){0});
}

INLINE Floats load(const float *p) {
    Floats v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(float *p, Floats v) {
    memcpy(p, &v, sizeof v);
}

// This loads at most n lanes, and zeroes the others. It touches no memory past n.
INLINE Floats load_n(const float *p, long n) {
    if (__builtin_expect(n >= LANES, 1)) return load(p);
#if LANES == 16
    return _mm512_maskz_loadu_ps((1 << n) - 1, p);
#elif LANES == 8
    return _mm256_maskload_ps(p, (__m256i)(LANE_NUMBERS < (int)n));
#else
    return (Floats){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
#endif
}

INLINE void store_n(float *p, Floats v, long n) {
    if (__builtin_expect(n >= LANES, 1)) {
        store(p, v);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(p, (1 << n) - 1, v);
#elif LANES == 8
    _mm256_maskstore_ps(p, (__m256i)(LANE_NUMBERS < (int)n), v);
#else
    if (n > 0) p[0] = v[0];
    if (n > 1) p[1] = v[1];
    if (n > 2) p[2] = v[2];
#endif
}

INLINE Ints first_lanes(long n) {
    return LANE_NUMBERS < (int)min(n, LANES);
}

INLINE Floats where(Ints condition, Floats a, Floats b) {
    return (Floats)((condition & (Ints)a) | (~condition & (Ints)b));
}

// Bit i of the result says whether lane i is other than zero, as NaN is.
INLINE unsigned nonzero_lanes(Floats x) {
#if LANES == 16
    return _mm512_cmpneq_ps_mask(x, splat(0));
#elif LANES == 8
    return _mm256_movemask_ps((Floats)(x != 0));
#else
    Ints bits = (x != 0) & (Ints){1, 2, 4, 8};
    return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// If x is NaN, so is the result. The same holds for clamp_max.
INLINE Floats clamp_min(Floats x, Floats low) {
#ifdef X86
    return X86(max_ps)(low, x);
#else
    return where(x < low, low, x);
#endif
}

INLINE Floats clamp_max(Floats x, Floats high) {
#ifdef X86
    return X86(min_ps)(high, x);
#else
    return where(x > high, high, x);
#endif
}

INLINE Floats vector_abs(Floats x) {
    return (Floats)((Ints)x & INT32_MAX);
}

INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#ifdef X86
    return X86(fmadd_ps)(a, b, c);
#else
    return a * b + c;
#endif
}

// This is multiply_add with the sum held in one register. With only 16 registers, the compiler
// would move a tile's sums around, and spill one.
INLINE Floats accumulate(Floats a, Floats b, Floats sum) {
#if LANES == 8
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return multiply_add(a, b, sum);
#endif
}

INLINE Floats vector_sqrt(Floats x) {
#if LANES == 16
    // An estimate and a step of Newton's method leave the slow divider free. The root of infinity
    // comes out as the root of the largest float.
    x = clamp_max(x, splat(0x1p127f));
    Floats inverse = _mm512_rsqrt14_ps(clamp_min(x, splat(0x1p-126f))), root = x * inverse;
    return multiply_add(multiply_add(-root, root, x), 0.5f * inverse, root);
#elif LANES == 8
    return X86(sqrt_ps)(x);
#else
    return (Floats){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
#endif
}

// Each lane of a and b holds two bfloat16. The product of the high ones is added first.
INLINE Floats multiply_add_pairs(Floats a, Floats b, Floats c) {
#if LANES == 16
    // The intrinsic would let the compiler assume AVX512-BF16 everywhere, so this is assembly.
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    c = multiply_add((Floats)((Bits)a >> 16 << 16), (Floats)((Bits)b >> 16 << 16), c);
    return multiply_add((Floats)((Bits)a << 16), (Floats)((Bits)b << 16), c);
#endif
}

INLINE float sum_of_lanes(Floats v) {
    UNROLLED for (int n = LANES; n > 1; n /= 2) {
        v = SHUFFLE(v, v, LOW_HALVES) + SHUFFLE(v, v, HIGH_HALVES);
    }
    return v[0];
}

// A quad is four lanes. Shuffles within quads, and of whole quads, take one instruction each.
#define LOW_LANES(i) ((i) / 4 * 4 + LOW_HALVES((i) % 4))
#define HIGH_LANES(i) (LOW_LANES(i) + 2)
#define LOW_QUADS(i) ((i) / 8 * 4 + (i) / 4 % 2 * LANES + (i) % 4)
#define HIGH_QUADS(i) (LOW_QUADS(i) + LANES / 2)

INLINE void transpose(Floats rows[LANES]) {
    UNROLLED for (int n = LANES; n > 1; n /= 2) {
        Floats mixed[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            if (n > 4) {
                int to = i / 4 * 8 + i % 4;
                mixed[to] = SHUFFLE(rows[i], rows[i + LANES / 2], LOW_QUADS);
                mixed[to + 4] = SHUFFLE(rows[i], rows[i + LANES / 2], HIGH_QUADS);
            } else {
                int from = i / 2 * 4 + i % 2;
                mixed[2 * i] = SHUFFLE(rows[from], rows[from + 2], LOW_LANES);
                mixed[2 * i + 1] = SHUFFLE(rows[from], rows[from + 2], HIGH_LANES);
            }
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
    }
}

// Each vector gets one column of a square block of a matrix, with zeros beyond the matrix's edges.
INLINE void load_columns(Floats columns[LANES], const float *p, long stride, long rows, long cols) {
    if (rows >= LANES && cols >= LANES) {
        UNROLLED for (int i = 0; i < LANES; i++) columns[i] = load(p + i * stride);
    } else {
        UNROLLED for (int i = 0; i < LANES; i++) {
            columns[i] = i < rows ? load_n(p + i * stride, cols) : splat(0);
        }
    }
    transpose(columns);
}
