// Normalisation of each row over its columns.
#include "parts.h"

typedef struct {
    float mean, inverse; // 1 / sqrt(variance + epsilon).
} RowMoments;

INLINE Floats load_less(const float *x, float centre, long n) {
    return where(first_lanes(n), load_some(x, n) - centre, splat(0));
}

// Sums are of the distances from the first value, then from the mean: an offset costs no digits.
INLINE RowMoments row_moments(const float *x, long cols, float epsilon) {
    Floats sums = {0}, squares = {0};
    for (long j = 0; j < cols; j += LANES) sums += load_less(x + j, x[0], cols - j);
    float mean = x[0] + sum_of_lanes(sums) / cols;
    for (long j = 0; j < cols; j += LANES) {
        Floats offset = load_less(x + j, mean, cols - j);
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
            Floats normal = (load_some(op.x.data + row + j, n) - m.mean) * m.inverse;
            Floats gain = load_some(op.gain.data + j, n), bias = load_some(op.bias.data + j, n);
            store_some(op.y.data + row + j, normal * gain + bias, n);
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
    Parts parts; // Each holds dgain, then dbias.
} LayerNormGradJob;

static void layer_norm_grad_span(const void *job, Span span) {
    const LayerNormGradJob *norm = job;
    const LayerNormGrad op = norm->op;
    long cols = op.x.cols;
    float *dgain = begin_part(&norm->parts, span), *dbias = dgain + cols;
    for (long row = span.begin * cols; row < span.end * cols; row += cols) {
        const float *x = op.x.data + row, *dy = op.dy.data + row;
        RowMoments m = row_moments(x, cols, op.epsilon);
        Floats shifts = {0}, tilts = {0};
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            Floats normal = load_less(x + j, m.mean, n) * m.inverse, d = load_some(dy + j, n);
            store_some(dgain + j, load_some(dgain + j, n) + d * normal, n);
            store_some(dbias + j, load_some(dbias + j, n) + d, n);
            Floats dnormal = d * load_some(op.gain.data + j, n);
            shifts += dnormal;
            tilts += dnormal * normal;
        }
        if (absent(op.dx)) continue;
        float shift = sum_of_lanes(shifts) / cols, tilt = sum_of_lanes(tilts) / cols;
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            Floats normal = (load_some(x + j, n) - m.mean) * m.inverse;
            Floats dnormal = load_some(dy + j, n) * load_some(op.gain.data + j, n);
            store_some(op.dx.data + row + j, (dnormal - shift - normal * tilt) * m.inverse, n);
        }
    }
}

static Error layer_norm_grad(Call *call, LayerNormGrad op) {
    long rows = op.x.rows, cols = op.x.cols;
    REQUIRE(same_shape(op.x, op.dy) && is_vector(op.gain, cols));
    REQUIRE(absent(op.dgain) || is_vector(op.dgain, cols));
    REQUIRE(absent(op.dbias) || is_vector(op.dbias, cols));
    REQUIRE(absent(op.dx) || same_shape(op.x, op.dx));
    LayerNormGradJob job = {op, plan_parts(call, rows, grain_for(64 + 2 * cols), 2 * cols)};
    if (!job.parts.sums) return NULL;
    const float *sums = sum_parts(call, &job.parts, layer_norm_grad_span, &job, rows);
    copy_if_wanted(op.dgain, sums);
    copy_if_wanted(op.dbias, sums + cols);
    return NULL;
}
