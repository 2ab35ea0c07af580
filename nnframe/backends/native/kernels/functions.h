// These elementary functions are right to a few units in the last place. NaN gives NaN.
#pragma once

#include "vector.h"

#define POLYNOMIAL(x, ...) \
    horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

// The highest power comes first.
INLINE Floats horner(Floats x, const float *coefficients, int count) {
    Floats sum = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = sum * x + coefficients[i];
    return sum;
}

// exp(x) = power * (1 + rest), for x up to 88. Below -88 the power is zero.
typedef struct {
    Floats power, rest;
} Exponential;

INLINE Exponential split_exp(Floats x) {
    const float rounder = 0x1.8p23f + 127; // A sum has the biased exponent in its low bits.
    x = clamp_min(x, splat(-88));
    Floats biased = x * 1.44269504f + rounder, n = biased - rounder;
    Floats r = x - n * 0.693359375f + n * 2.12194440e-4f; // ln 2 is split for precision.
    Floats tail = POLYNOMIAL(r, 0.00139261761f, 0.00836317307f, 0.0416665547f, 0.16666577f, 0.5f);
    return (Exponential){(Floats)((Bits)biased << 23), r * r * tail + r};
}

INLINE Floats vector_exp(Floats x) {
    Exponential e = split_exp(x);
    return e.power * e.rest + e.power;
}

INLINE Floats vector_expm1(Floats x) {
    Exponential e = split_exp(x);
    return e.power * e.rest + (e.power - 1);
}

// x must be from 0 to 1. The series is that of 2 atanh(s).
INLINE Floats vector_log1p(Floats x) {
    Floats s = x / (2 + x);
    return s * POLYNOMIAL(s * s, 2.f / 13, 2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f);
}

// x must be positive and finite.
INLINE Floats vector_log(Floats x) {
    Ints exponent = ((Ints)x >> 23) - 127;
    Floats mantissa = (Floats)((Bits)x - ((Bits)exponent << 23));
    return __builtin_convertvector(exponent, Floats) * 0.693147181f + vector_log1p(mantissa - 1);
}

INLINE Floats vector_tanh(Floats x) {
    Floats e = vector_expm1(-2 * vector_abs(x));
    return (Floats)((Ints)vector_abs(e / (e + 2)) | ((Ints)x & INT32_MIN));
}

INLINE Floats sigmoid(Floats x) {
    Floats e = vector_exp(-vector_abs(x));
    return where(x < 0, e, splat(1)) / (1 + e);
}

// The tail beyond a is exp(-a² / 2) times a smooth function of t = 4 / (4 + a). The coefficients
// interpolate that function at Chebyshev points, for a up to 13.
INLINE Floats normal_cdf(Floats x) {
    Floats t = 4 / (4 + vector_abs(x));
    Floats tail =
        vector_exp(-0.5f * x * x) * t *
        POLYNOMIAL(t, 0.0298073603f, -0.172758602f, 0.337592685f, -0.253597445f, 0.23512749f,
                   0.0185225811f, 0.107496638f, 0.0979793473f, 0.0998299383f);
    return where(x < 0, tail, 1 - tail);
}
