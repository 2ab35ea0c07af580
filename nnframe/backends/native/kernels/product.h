// All layers' kernels share this matrix product.
#pragma once

#include "../call.h"
#include "activations.h"

// Element (i, j) is data[i * row_stride + j * col_stride]. One of the strides is 1.
typedef struct {
    const float *data;
    long row_stride, col_stride;
} Matrix;

static inline Matrix row_major(const float *data, long stride) {
    return (Matrix){data, stride, 1};
}

static inline Matrix transposed(Matrix m) {
    return (Matrix){m.data, m.col_stride, m.row_stride};
}

// z = scale * a @ b + addend and y = activation(z), where a is m by k and b is k by n.
typedef struct {
    long m, n, k;
    Matrix a, b;
    float scale;
    Matrix addend; // It is optional and row-major. A bias has a stride of 0, and y accumulates.
    Activation activation;
    float *z, *y; // z is optional.
    long stride;  // The rows of z and of y are this far apart.
} Product;

// An element's sum runs in one order, whatever the threads and the other rows. Within a task of
// `parallel` the product runs on that task's thread.
static void multiply(Call *call, const Product *product);
