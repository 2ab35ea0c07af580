// These functions take one row through one step of a cell. numpy_ops/recurrent.py has the formulas.
#pragma once

#include "activations.h"
#include "functions.h"

// The order is that of CELLS there.
typedef enum { TANH_CELL, RELU_CELL, LSTM_CELL, GRU_CELL, CELLS } Cell;

static const long GATES[CELLS] = {1, 1, 4, 3}, KEPT[CELLS] = {1, 1, 5, 4};

// These access lanes j and up of one part of a row, where each part has `width` values.
#define GET(row, part) load_n((row) + (part) * width + j, width - j)
#define PUT(row, part, value) store_n((row) + (part) * width + j, value, width - j)

// Short loops let the processor overlap the long chains of operations in sigmoid and tanh.
static void lstm_step(long width, const float *z, float *h, float *c, float *kept) {
    activate_block(SIGMOID, z, kept, 1, 2 * width, 0);
    activate_block(TANH, z + 2 * width, kept + 2 * width, 1, width, 0);
    activate_block(SIGMOID, z + 3 * width, kept + 3 * width, 1, width, 0);
    for (long j = 0; j < width; j += LANES) {
        Floats i = GET(kept, 0), f = GET(kept, 1), g = GET(kept, 2), o = GET(kept, 3);
        Floats old = GET(c, 0), next = f * old + i * g;
        PUT(kept, 4, old), PUT(c, 0, next), PUT(h, 0, o * vector_tanh(next));
    }
}

// This updates h and c. Only the GRU has a zh: for the others, z is zx + zh already.
static void cell_step(Cell cell, long width, const float *z, const float *zh, float *h, float *c,
                      float *kept) {
    if (cell == LSTM_CELL) return lstm_step(width, z, h, c, kept);
    for (long j = 0; j < width; j += LANES) {
        if (cell == GRU_CELL) {
            Floats r = sigmoid(GET(z, 0) + GET(zh, 0)), u = sigmoid(GET(z, 1) + GET(zh, 1)),
                   hn = GET(zh, 2), n = vector_tanh(GET(z, 2) + r * hn);
            PUT(kept, 0, r), PUT(kept, 1, u), PUT(kept, 2, n), PUT(kept, 3, hn);
            PUT(h, 0, n + u * (GET(h, 0) - n));
        } else {
            Floats next =
                cell == TANH_CELL ? vector_tanh(GET(z, 0)) : clamp_min(GET(z, 0), splat(0));
            PUT(kept, 0, next), PUT(h, 0, next);
        }
    }
}

// This takes dh and dc one step back, except for the part of dh that flows through zh. dy is
// optional, and only the GRU has a dzh.
static void cell_step_grad(Cell cell, long width, const float *kept, const float *h,
                           const float *dy, float *dh, float *dc, float *dz, float *dzh) {
    for (long j = 0; j < width; j += LANES) {
        Floats d = dy ? GET(dh, 0) + GET(dy, 0) : GET(dh, 0), direct = {0};
        if (cell == LSTM_CELL) {
            Floats i = GET(kept, 0), f = GET(kept, 1), g = GET(kept, 2), o = GET(kept, 3),
                   c = GET(kept, 4), tanh_c = vector_tanh(f * c + i * g);
            Floats dnext = GET(dc, 0) + d * o * (1 - tanh_c * tanh_c);
            PUT(dz, 0, dnext * g * i * (1 - i)), PUT(dz, 1, dnext * c * f * (1 - f));
            PUT(dz, 2, dnext * i * (1 - g * g)), PUT(dz, 3, d * tanh_c * o * (1 - o));
            PUT(dc, 0, dnext * f);
        } else if (cell == GRU_CELL) {
            Floats r = GET(kept, 0), u = GET(kept, 1), n = GET(kept, 2), hn = GET(kept, 3);
            Floats dn = d * (1 - u) * (1 - n * n), dr = dn * hn * r * (1 - r),
                   du = d * (GET(h, 0) - n) * u * (1 - u);
            PUT(dz, 0, dr), PUT(dz, 1, du), PUT(dz, 2, dn);
            PUT(dzh, 0, dr), PUT(dzh, 1, du), PUT(dzh, 2, dn * r);
            direct = d * u;
        } else {
            Floats y = GET(kept, 0);
            PUT(dz, 0, cell == TANH_CELL ? d * (1 - y * y) : where(y > 0, d, splat(0)));
        }
        PUT(dh, 0, direct);
    }
}

#undef GET
#undef PUT
