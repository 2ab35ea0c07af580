// These kernels sum the vectors of a bag of weighted ids, and compute the gradient.
#include "vector.h"

enum { BAG_LEVELS = 128 }; // An entry is id * BAG_LEVELS + weight.

typedef struct {
    Array x;
    int64_t size;
    Array ids, shares;
} UnpackBags;

static void unpack_bags_span(const void *job, Span span) {
    const UnpackBags op = *(const UnpackBags *)job;
    const float end = op.size * BAG_LEVELS;
    const long steps = op.x.cols;
    for (long i = span.begin; i < span.end; i++) {
        const float *x = op.x.data + i * steps;
        float *shares = op.shares.data + i * steps;
        int64_t *ids = op.ids.integers + i * steps, squares = 0;
        for (long j = 0; j < steps; j++) {
            float rounded = rintf(x[j]);
            int entry = (rounded > 0) & (rounded < end) ? rounded : 0, weight = entry % BAG_LEVELS;
            ids[j] = entry / BAG_LEVELS;
            shares[j] = weight;
            squares += weight * weight;
        }
        float scale = 1 / sqrtf(max(squares, 1));
        for (long j = 0; j < steps; j++) shares[j] *= scale;
    }
}

static Error unpack_bags(Call *call, UnpackBags op) {
    REQUIRE(op.x.ndim == 2 && same_shape(op.x, op.ids) && same_shape(op.x, op.shares));
    REQUIRE(op.size > 0 && op.size <= (1 << 24) / BAG_LEVELS);
    parallel(call, unpack_bags_span, &op, op.x.rows, grain_for(op.x.cols));
    return NULL;
}

// The number of a row's entries, without the zeros that fill it.
static long bag_length(const float *shares, long steps) {
    while (steps && !shares[steps - 1]) steps--;
    return steps;
}

typedef struct {
    Array ids, shares, w, y;
} EmbedBags;

static void embed_bags_span(const void *job, Span span) {
    const EmbedBags op = *(const EmbedBags *)job;
    const long steps = op.ids.cols, nout = op.w.cols;
    for (long i = span.begin; i < span.end; i++) {
        const float *shares = op.shares.data + i * steps;
        const int64_t *ids = op.ids.integers + i * steps;
        const long used = bag_length(shares, steps);
        for (long k = 0, n; (n = nout - k) > 0; k += LANES) {
            Floats sum = splat(0);
            for (long j = 0; j < used; j++)
                sum += load_n(op.w.data + ids[j] * nout + k, n) * shares[j];
            store_n(op.y.data + i * nout + k, sum, n);
        }
    }
}

static Error embed_bags(Call *call, EmbedBags op) {
    REQUIRE(op.ids.ndim == 2 && same_shape(op.ids, op.shares) && op.w.ndim == 2);
    REQUIRE(is_matrix(op.y, op.ids.rows, op.w.cols));
    REQUIRE(all_in_range(op.ids, 0, op.w.rows) && disjoint(op.y, op.ids));
    parallel(call, embed_bags_span, &op, op.y.rows, grain_for(op.ids.cols * op.w.cols));
    return NULL;
}

typedef struct {
    Array ids, shares, dy, dw;
} EmbedBagsGrad;

// Rows share ids, so one thread adds them in order.
static Error embed_bags_grad(Call *call, EmbedBagsGrad op) {
    const long steps = op.ids.cols, nout = op.dw.cols;
    (void)call;
    REQUIRE(op.ids.ndim == 2 && same_shape(op.ids, op.shares) && op.dw.ndim == 2);
    REQUIRE(is_matrix(op.dy, op.ids.rows, nout));
    REQUIRE(all_in_range(op.ids, 0, op.dw.rows) && disjoint(op.dw, op.ids));
    memset(op.dw.data, 0, op.dw.size * sizeof(float));
    for (long i = 0; i < op.dy.rows; i++) {
        const float *shares = op.shares.data + i * steps, *dy = op.dy.data + i * nout;
        const int64_t *ids = op.ids.integers + i * steps;
        const long used = bag_length(shares, steps);
        for (long j = 0; j < used; j++) {
            float *dw = op.dw.data + ids[j] * nout, share = shares[j];
            long k = 0; // Masked stores are slow, and most models have one or two outputs.
            for (; k + LANES <= nout; k += LANES)
                store(dw + k, load(dw + k) + load(dy + k) * share);
            for (; k < nout; k++) dw[k] += dy[k] * share;
        }
    }
    return NULL;
}
