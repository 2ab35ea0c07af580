// Layer normalisation works on each row, over its columns. Unless `centred`, the mean counts as 0.
#include "dropout.h"
#include "partial_sums.h"

typedef struct {
    float mean, inverse; // inverse = 1 / sqrt(variance + epsilon).
} RowMoments;

INLINE Floats load_centred(const float *x, float centre, long n) {
    return where(first_lanes(n), load_n(x, n) - centre, splat(0));
}

// Two passes avoid cancellation: one centres on the first value, and the other on the mean.
INLINE RowMoments row_moments(const float *x, long cols, float epsilon, bool centred) {
    Floats sums = {0}, squares = {0};
    for (long j = 0; centred && j < cols; j += LANES) sums += load_centred(x + j, x[0], cols - j);
    float mean = centred && cols ? x[0] + sum_of_lanes(sums) / cols : 0;
    for (long j = 0; j < cols; j += LANES) {
        Floats offset = load_centred(x + j, mean, cols - j);
        squares += offset * offset;
    }
    return (RowMoments){mean, 1 / sqrtf(sum_of_lanes(squares) / cols + epsilon)};
}

typedef struct {
    Array x, gain, bias;
    double epsilon;
    int64_t centred;
    Array y;
} LayerNorm;

INLINE void norm_row(const LayerNorm op, long row) {
    long cols = op.x.cols;
    const float *x = op.x.data + row * cols;
    RowMoments m = row_moments(x, cols, op.epsilon, op.centred);
    for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
        Floats xhat = (load_n(x + j, n) - m.mean) * m.inverse;
        Floats bias = is_none(op.bias) ? splat(0) : load_n(op.bias.data + j, n);
        store_n(op.y.data + row * cols + j, xhat * load_n(op.gain.data + j, n) + bias, n);
    }
}

static void layer_norm_span(const void *job, Span span) {
    for (long row = span.begin; row < span.end; row++) norm_row(*(const LayerNorm *)job, row);
}

static long norm_grain(Array x) {
    return grain_for(64 + 2 * x.cols);
}

static Error check_norm(Array x, Array gain, Array bias, Array y) {
    REQUIRE(same_shape(x, y) && is_vector(gain, x.cols));
    REQUIRE(is_none(bias) || is_vector(bias, x.cols));
    return NULL;
}

static Error layer_norm(Call *call, LayerNorm op) {
    Error error = check_norm(op.x, op.gain, op.bias, op.y);
    if (!error) parallel(call, layer_norm_span, &op, op.x.rows, norm_grain(op.x));
    return error;
}

typedef struct {
    Array total, x, gain, bias;
    double epsilon;
    int64_t centred;
    double rate;
    Array seed, y;
} AddNorm;

static void add_norm_span(const void *job, Span span) {
    const AddNorm op = *(const AddNorm *)job;
    DropoutMask mask = mask_for(op.rate, op.seed);
    for (long row = span.begin; row < span.end; row++) {
        for (long i = row * op.x.cols, end = i + op.x.cols, n; (n = end - i) > 0; i += LANES) {
            Floats branch = load_n(op.total.data + i, n) * mask_factors(mask, i, 1);
            store_n(op.total.data + i, load_n(op.x.data + i, n) + branch, n);
        }
        norm_row((LayerNorm){op.total, op.gain, op.bias, op.epsilon, op.centred, op.y}, row);
    }
}

static Error add_norm(Call *call, AddNorm op) {
    REQUIRE(same_shape(op.total, op.x) && is_mask(op.rate, op.seed));
    Error error = check_norm(op.x, op.gain, op.bias, op.y);
    if (!error) parallel(call, add_norm_span, &op, op.x.rows, norm_grain(op.x));
    return error;
}

typedef struct {
    Array total, gain, dy, dskip;
    int64_t skips_norm;
    double epsilon;
    int64_t centred;
    double rate;
    Array seed, dgain, dbias, dx, dbranch;
} NormGrad;

typedef struct {
    NormGrad op;
    PartialSums parts; // Each holds dgain, then dbias.
} NormGradJob;

INLINE Floats plus_optional(Floats sum, const float *addend, long i, long n) {
    return addend ? sum + load_n(addend + i, n) : sum;
}

static void norm_grad_span(const void *job, Span span) {
    const NormGradJob *norm = job;
    const NormGrad op = norm->op;
    long cols = op.total.cols;
    float *dgain = zeroed_partial_sums(&norm->parts, span), *dbias = dgain + cols;
    const float *before = op.skips_norm ? NULL : op.dskip.data;
    const float *after = op.skips_norm ? op.dskip.data : NULL;
    for (long row = span.begin * cols; row < span.end * cols; row += cols) {
        const float *x = op.total.data + row, *dy = op.dy.data + row;
        RowMoments m = row_moments(x, cols, op.epsilon, op.centred);
        Floats shifts = {0}, projections = {0};
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            Floats xhat = load_centred(x + j, m.mean, n) * m.inverse;
            Floats d = plus_optional(load_n(dy + j, n), before, row + j, n);
            store_n(dgain + j, load_n(dgain + j, n) + d * xhat, n);
            store_n(dbias + j, load_n(dbias + j, n) + d, n);
            Floats dxhat = d * load_n(op.gain.data + j, n);
            shifts += dxhat;
            projections += dxhat * xhat;
        }
        if (is_none(op.dx)) continue;
        float shift = op.centred ? sum_of_lanes(shifts) / cols : 0;
        float projection = sum_of_lanes(projections) / cols;
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            Floats xhat = (load_n(x + j, n) - m.mean) * m.inverse;
            Floats d = plus_optional(load_n(dy + j, n), before, row + j, n);
            Floats dxhat = d * load_n(op.gain.data + j, n);
            Floats dx = (dxhat - shift - xhat * projection) * m.inverse;
            store_n(op.dx.data + row + j, plus_optional(dx, after, row + j, n), n);
        }
        if (!is_none(op.dbranch))
            drop_out(mask_for(op.rate, op.seed), op.dx.data, op.dbranch.data, row, row + cols);
    }
}

static Error norm_grad(Call *call, NormGrad op) {
    long rows = op.total.rows, cols = op.total.cols;
    REQUIRE(same_shape(op.total, op.dy) && is_vector(op.gain, cols));
    REQUIRE(is_none(op.dgain) || is_vector(op.dgain, cols));
    REQUIRE(is_none(op.dbias) || is_vector(op.dbias, cols));
    REQUIRE(is_none(op.dx) || same_shape(op.total, op.dx));
    NormGradJob job = {op, plan_partial_sums(call, rows, norm_grain(op.total), 2 * cols)};
    if (!job.parts.sums) return NULL;
    const float *sums = reduce(call, &job.parts, norm_grad_span, &job, rows);
    copy_unless_none(op.dgain, sums);
    copy_unless_none(op.dbias, sums + cols);
    return NULL;
}

static Error add_norm_grad(Call *call, NormGrad op) {
    REQUIRE(is_none(op.dskip) || same_shape(op.total, op.dskip));
    REQUIRE(is_none(op.dbranch) || same_shape(op.total, op.dbranch));
    REQUIRE(is_mask(op.rate, op.seed));
    return norm_grad(call, op);
}

typedef struct {
    Array x, gain, dy;
    double epsilon;
    int64_t centred;
    Array dgain, dbias, dx;
} LayerNormGrad;

static Error layer_norm_grad(Call *call, LayerNormGrad op) {
    return norm_grad(call, (NormGrad){op.x, op.gain, op.dy, .epsilon = op.epsilon, op.centred,
                                      .dgain = op.dgain, op.dbias, op.dx});
}
