// Batch normalisation works on each column, over the rows.
#include "partial_sums.h"

// A column is walked in bands of rows, so that its terms stay in registers and the band in L1.
enum { BAND = 16 };

#define EACH_BAND_AND_COLUMN(first, end, j, n, span, cols)                                       \
    for (long first = span.begin, end; (end = min(first + BAND, span.end)) > first; first = end) \
        for (long j = 0, n; (n = cols - j) > 0; j += LANES)

typedef struct {
    Array x;
    const float *centre, *factors;
    PartialSums parts;
} ColumnSums;

static void column_sums_span(const void *job, Span span) {
    const ColumnSums sums = *(const ColumnSums *)job;
    long cols = sums.x.cols;
    float *plain = zeroed_partial_sums(&sums.parts, span), *weighted = plain + cols;
    EACH_BAND_AND_COLUMN(first, end, j, n, span, cols) {
        Floats centre = load_n(sums.centre + j, n), total = {0}, product = {0};
        for (long i = first * cols + j; i < end * cols; i += cols) {
            Floats offset = load_n(sums.x.data + i, n) - centre;
            Floats factor = sums.factors ? load_n(sums.factors + i, n) : offset;
            total += factor;
            product += factor * offset;
        }
        store_n(plain + j, load_n(plain + j, n) + total, n);
        store_n(weighted + j, load_n(weighted + j, n) + product, n);
    }
}

// The result holds the column sums of the factors, then those of factors * (x - centre). The
// factors default to x - centre. It is NULL if there was no memory.
static float *column_sums(Call *call, Array x, const float *centre, const float *factors) {
    ColumnSums job = {x, centre, factors,
                      plan_partial_sums(call, x.rows, grain_for(x.cols), 2 * x.cols)};
    return job.parts.sums ? reduce(call, &job.parts, column_sums_span, &job, x.rows) : NULL;
}

typedef struct {
    Array x, mean, variance;
} Moments;

// Two passes avoid cancellation: one centres on the first row, and the other on the mean.
static Error moments(Call *call, Moments op) {
    long rows = op.x.rows, cols = op.x.cols;
    REQUIRE(rows > 0 && is_vector(op.mean, cols) && is_vector(op.variance, cols));
    const float *sums = column_sums(call, op.x, op.x.data, NULL);
    for (long j = 0; sums && j < cols; j++) op.mean.data[j] = op.x.data[j] + sums[j] / rows;
    if (sums) sums = column_sums(call, op.x, op.mean.data, NULL);
    for (long j = 0; sums && j < cols; j++) op.variance.data[j] = sums[cols + j] / rows;
    return NULL;
}

typedef struct {
    Array mean, variance;
    int64_t count;
    double decay;
    Array running_mean, running_variance;
} UpdateMoments;

static Error update_moments(Call *call, UpdateMoments op) {
    (void)call;
    REQUIRE(op.count > 1 && same_shape(op.mean, op.variance));
    REQUIRE(same_shape(op.mean, op.running_mean) && same_shape(op.mean, op.running_variance));
    float rate = 1 - op.decay, correction = (double)op.count / (op.count - 1);
    for (long j = 0; j < op.mean.size; j++) {
        // Volatile products are not fused with the sums, so the bits are NumPy's.
        volatile float unbiased = op.variance.data[j] * correction;
        volatile float mean_step = rate * (op.mean.data[j] - op.running_mean.data[j]);
        volatile float variance_step = rate * (unbiased - op.running_variance.data[j]);
        op.running_mean.data[j] += mean_step;
        op.running_variance.data[j] += variance_step;
    }
    return NULL;
}

typedef struct {
    Array x, mean, variance, gain, bias;
    double epsilon;
    Array y;
} BatchNorm;

static void batch_norm_span(const void *job, Span span) {
    const BatchNorm op = *(const BatchNorm *)job;
    long cols = op.x.cols;
    EACH_BAND_AND_COLUMN(first, end, j, n, span, cols) {
        Floats std = vector_sqrt(load_n(op.variance.data + j, n) + (float)op.epsilon);
        Floats mean = load_n(op.mean.data + j, n), bias = load_n(op.bias.data + j, n);
        Floats scale = load_n(op.gain.data + j, n) / std;
        for (long i = first * cols + j; i < end * cols; i += cols)
            store_n(op.y.data + i, (load_n(op.x.data + i, n) - mean) * scale + bias, n);
    }
}

static Error batch_norm(Call *call, BatchNorm op) {
    long cols = op.x.cols;
    REQUIRE(same_shape(op.x, op.y) && is_vector(op.mean, cols) && is_vector(op.variance, cols));
    REQUIRE(is_vector(op.gain, cols) && is_vector(op.bias, cols));
    parallel(call, batch_norm_span, &op, op.x.rows, round_up(grain_for(cols), BAND));
    return NULL;
}

typedef struct {
    Array x, mean, variance, gain, dy;
    double epsilon;
    int64_t batch_moments;
    Array dgain, dbias, dx;
} BatchNormGrad;

typedef struct {
    BatchNormGrad op;
    const float *dbias, *dgain;
} BatchNormGradJob;

static void batch_norm_grad_span(const void *job, Span span) {
    const BatchNormGradJob *sums = job;
    const BatchNormGrad op = sums->op;
    long cols = op.x.cols;
    float share = op.batch_moments ? 1.0f / op.x.rows : 0;
    EACH_BAND_AND_COLUMN(first, end, j, n, span, cols) {
        Floats inverse = 1 / vector_sqrt(load_n(op.variance.data + j, n) + (float)op.epsilon);
        Floats mean = load_n(op.mean.data + j, n), shift = load_n(sums->dbias + j, n) * share;
        Floats projection = load_n(sums->dgain + j, n) * inverse * share;
        Floats scale = load_n(op.gain.data + j, n) * inverse;
        for (long i = first * cols + j; i < end * cols; i += cols) {
            Floats offset = load_n(op.x.data + i, n) - mean, dy = load_n(op.dy.data + i, n);
            store_n(op.dx.data + i, (dy - shift - offset * projection) * scale, n);
        }
    }
}

static Error batch_norm_grad(Call *call, BatchNormGrad op) {
    long cols = op.x.cols;
    REQUIRE(same_shape(op.x, op.dy) && (is_none(op.dx) || same_shape(op.x, op.dx)));
    REQUIRE(is_vector(op.mean, cols) && is_vector(op.variance, cols) && is_vector(op.gain, cols));
    REQUIRE(is_none(op.dgain) || is_vector(op.dgain, cols));
    REQUIRE(is_none(op.dbias) || is_vector(op.dbias, cols));
    float *dbias = column_sums(call, op.x, op.mean.data, op.dy.data);
    if (!dbias) return NULL;
    float *dgain = dbias + cols;
    for (long j = 0; j < cols; j++) dgain[j] /= sqrtf(op.variance.data[j] + (float)op.epsilon);
    copy_unless_none(op.dgain, dgain);
    copy_unless_none(op.dbias, dbias);
    BatchNormGradJob job = {op, dbias, dgain};
    if (!is_none(op.dx))
        parallel(call, batch_norm_grad_span, &job, op.x.rows, round_up(grain_for(cols), BAND));
    return NULL;
}
