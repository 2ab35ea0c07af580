// Layer normalisation works on each row, over its columns.
#include "partial_sums.h"

typedef struct {
    float mean, inverse; // inverse = 1 / sqrt(variance + epsilon).
} RowMoments;

INLINE Floats load_centred(const float *x, float centre, long n) {
    return where(first_lanes(n), load_n(x, n) - centre, splat(0));
}

// Two passes avoid cancellation: one centres on the first value, and the other on the mean.
INLINE RowMoments row_moments(const float *x, long cols, float epsilon) {
    Floats sums = {0}, squares = {0};
    for (long j = 0; j < cols; j += LANES) sums += load_centred(x + j, x[0], cols - j);
    float mean = x[0] + sum_of_lanes(sums) / cols;
    for (long j = 0; j < cols; j += LANES) {
        Floats offset = load_centred(x + j, mean, cols - j);
        squares += offset * offset;
    }
    return (RowMoments){mean, 1 / sqrtf(sum_of_lanes(squares) / cols + epsilon)};
}

typedef struct {
    Array x, gain, bias;
    double epsilon;
    Array y;
} LayerNorm;

static void layer_norm_span(const void *job, Span span) {
    const LayerNorm op = *(const LayerNorm *)job;
    long cols = op.x.cols;
    for (long row = span.begin * cols; row < span.end * cols; row += cols) {
        RowMoments m = row_moments(op.x.data + row, cols, op.epsilon);
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            Floats xhat = (load_n(op.x.data + row + j, n) - m.mean) * m.inverse;
            Floats gain = load_n(op.gain.data + j, n), bias = load_n(op.bias.data + j, n);
            store_n(op.y.data + row + j, xhat * gain + bias, n);
        }
    }
}

static Error layer_norm(Call *call, LayerNorm op) {
    long cols = op.x.cols;
    REQUIRE(same_shape(op.x, op.y) && is_vector(op.gain, cols) && is_vector(op.bias, cols));
    parallel(call, layer_norm_span, &op, op.x.rows, grain_for(64 + 2 * cols));
    return NULL;
}

typedef struct {
    Array x, gain, dy;
    double epsilon;
    Array dgain, dbias, dx;
} LayerNormGrad;

typedef struct {
    LayerNormGrad op;
    PartialSums parts; // Each holds dgain, then dbias.
} LayerNormGradJob;

static void layer_norm_grad_span(const void *job, Span span) {
    const LayerNormGradJob *norm = job;
    const LayerNormGrad op = norm->op;
    long cols = op.x.cols;
    float *dgain = zeroed_partial_sums(&norm->parts, span), *dbias = dgain + cols;
    for (long row = span.begin * cols; row < span.end * cols; row += cols) {
        const float *x = op.x.data + row, *dy = op.dy.data + row;
        RowMoments m = row_moments(x, cols, op.epsilon);
        Floats shifts = {0}, projections = {0};
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            Floats xhat = load_centred(x + j, m.mean, n) * m.inverse, d = load_n(dy + j, n);
            store_n(dgain + j, load_n(dgain + j, n) + d * xhat, n);
            store_n(dbias + j, load_n(dbias + j, n) + d, n);
            Floats dxhat = d * load_n(op.gain.data + j, n);
            shifts += dxhat;
            projections += dxhat * xhat;
        }
        if (is_none(op.dx)) continue;
        float shift = sum_of_lanes(shifts) / cols, projection = sum_of_lanes(projections) / cols;
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            Floats xhat = (load_n(x + j, n) - m.mean) * m.inverse;
            Floats dxhat = load_n(dy + j, n) * load_n(op.gain.data + j, n);
            store_n(op.dx.data + row + j, (dxhat - shift - xhat * projection) * m.inverse, n);
        }
    }
}

static Error layer_norm_grad(Call *call, LayerNormGrad op) {
    long rows = op.x.rows, cols = op.x.cols;
    REQUIRE(same_shape(op.x, op.dy) && is_vector(op.gain, cols));
    REQUIRE(is_none(op.dgain) || is_vector(op.dgain, cols));
    REQUIRE(is_none(op.dbias) || is_vector(op.dbias, cols));
    REQUIRE(is_none(op.dx) || same_shape(op.x, op.dx));
    LayerNormGradJob job = {op, plan_partial_sums(call, rows, grain_for(64 + 2 * cols), 2 * cols)};
    if (!job.parts.sums) return NULL;
    const float *sums = reduce(call, &job.parts, layer_norm_grad_span, &job, rows);
    copy_unless_none(op.dgain, sums);
    copy_unless_none(op.dbias, sums + cols);
    return NULL;
}
