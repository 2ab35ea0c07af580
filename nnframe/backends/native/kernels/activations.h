#pragma once

// In the order of FORMULAS in numpy_ops/activations.py.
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
    ACTIVATIONS
} Activation;

// y = activation(z) on a block whose rows are `stride` apart. The two may be the same.
static void activate_block(Activation activation, const float *z, float *y, long rows, long cols,
                           long stride);
