// An epilogue is what follows a convolution outside training, while its sums are still at hand.
#pragma once

#include "activations.h"
#include "vector.h"

// y = activation((z - mean) * scale + shift + residual). The residual may be NULL.
typedef struct {
    const float *mean, *scale, *shift, *residual;
    Activation activation;
    float *y;
} Epilogue;

// z holds up to n channels from `channel` on, and belongs at the offset `at` of y.
INLINE void finish(const Epilogue *e, Floats z, long at, long channel, long n) {
    z = (z - load_n(e->mean + channel, n)) * load_n(e->scale + channel, n) +
        load_n(e->shift + channel, n);
    if (e->residual) z += load_n(e->residual + at, n);
    store_n(e->y + at, e->activation == RELU ? clamp_min(z, splat(0)) : z, n);
    if (e->activation > RELU)
        activate_block(e->activation, e->y + at, e->y + at, 1, min(n, LANES), 0);
}
