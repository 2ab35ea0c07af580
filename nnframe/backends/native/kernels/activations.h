#pragma once

// The order is that of FORMULAS in numpy_ops/activations.py.
typedef enum {
    LINEAR,
    RELU,
    LEAKY_RELU,
    TANH,
    SIGMOID,
    ELU,
    SELU,
    GELU,
    SILU,
    MISH,
    SOFTPLUS,
    GELU_TANH,
    ACTIVATIONS
} Activation;

// This computes y = activation(z) on a block whose rows are `stride` apart. y may be z.
static void activate_block(Activation activation, const float *z, float *y, long rows, long cols,
                           long stride);
