// A convolution with a group for each channel has no matrix product: vectors run along channels.
#pragma once

#include "window.h"

// `at` runs over the input offsets of the overlap's pixels, and `tap` over those of their weights.
#define EACH_TAP(at, tap, w, o)                                                     \
    for (long line = 0; line < o.height; line++)                                    \
        for (long at = o.offset + line * w.dilation_down * w.in_width * w.channels, \
                  tap = ((o.top + line) * w.width + o.left) * w.channels,           \
                  end = tap + o.width * w.channels;                                 \
             tap < end; tap += w.channels, at += w.dilation_across * w.channels)

// This computes `count` pixels of the output. The bias may be NULL.
static void depthwise(Window w, const float *x, const float *weights, const float *bias, long first,
                      long count, float *z) {
    for (Pixel p = pixel_at(&w, first); count--; advance(&w, &p), z += w.channels) {
        Overlap o = overlap_of(&w, p);
        for (long c = 0, n; (n = w.channels - c) > 0; c += LANES) {
            Floats sum = bias ? load_n(bias + c, n) : splat(0);
            EACH_TAP(at, tap, w, o)
            sum = multiply_add(load_n(x + at + c, n), load_n(weights + tap + c, n), sum);
            store_n(z + c, sum, n);
        }
    }
}

INLINE void add_product(float *sum, const float *factor, Floats other, long n) {
    store_n(sum, multiply_add(load_n(factor, n), other, load_n(sum, n)), n);
}

// This adds the gradients of `count` pixels of the output. Either of dw and dx may be NULL.
static void depthwise_grad(Window w, const float *x, const float *weights, const float *dz,
                           long first, long count, float *dw, float *dx) {
    for (Pixel p = pixel_at(&w, first); count--; advance(&w, &p), dz += w.channels) {
        Overlap o = overlap_of(&w, p);
        EACH_TAP(at, tap, w, o) {
            for (long c = 0, n; (n = w.channels - c) > 0; c += LANES) {
                if (dw) add_product(dw + tap + c, x + at + c, load_n(dz + c, n), n);
                if (dx) add_product(dx + at + c, weights + tap + c, load_n(dz + c, n), n);
            }
        }
    }
}
