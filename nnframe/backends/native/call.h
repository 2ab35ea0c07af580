// This file defines what a kernel is given. Kernels know nothing of Python.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// An Array is C-contiguous, and its dtype has been checked.
typedef struct {
    union {
        float *data;
        double *doubles;
        int64_t *integers;
        uint8_t *bytes;
    };
    int64_t size, itemsize, ndim;
    int64_t shape[4];   // The entries past the last axis are 1.
    int64_t rows, cols; // cols is the last axis, and rows is the product of the others.
} Array;

typedef struct {
    int threads;
    bool bfloat16;
    atomic_bool out_of_memory;
    double result;
} Call;

// An Error is NULL, or the condition that the arguments do not meet.
typedef const char *Error;

#define REQUIRE(condition)                   \
    do {                                     \
        if (!(condition)) return #condition; \
    } while (0)

static inline bool same_shape(Array a, Array b) {
    return a.size == b.size && a.ndim == b.ndim && a.cols == b.cols &&
           !memcmp(a.shape, b.shape, sizeof a.shape);
}

static inline bool is_vector(Array a, long size) {
    return a.ndim == 1 && a.size == size;
}

static inline bool is_matrix(Array a, long rows, long cols) {
    return a.ndim >= 1 && a.rows == rows && a.cols == cols;
}

static inline bool is_none(Array a) {
    return !a.data;
}

static inline bool disjoint(Array a, Array b) {
    uintptr_t p = (uintptr_t)a.data, q = (uintptr_t)b.data;
    return !a.size || !b.size || p + a.size * a.itemsize <= q || q + b.size * b.itemsize <= p;
}

static inline bool all_in_range(Array a, int64_t low, int64_t end) {
    int64_t outside = 0;
    for (long i = 0; i < a.size; i++) outside |= (a.integers[i] < low) | (a.integers[i] >= end);
    return !outside;
}

static inline long min(long a, long b) {
    return a < b ? a : b;
}

static inline long max(long a, long b) {
    return a > b ? a : b;
}

static inline long ceil_div(long a, long b) {
    return (a + b - 1) / b;
}

static inline long round_up(long a, long step) {
    return ceil_div(a, step) * step;
}
