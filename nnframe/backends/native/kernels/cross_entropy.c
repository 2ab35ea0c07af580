// Softmax cross-entropy, with its derivative.
#include "functions.h"

typedef struct {
    Array logits, labels, class_weights;
    double smoothing;
    Array losses, slopes;
} SoftmaxCrossEntropy;

// The weight that the loss gives to each of n classes from `first` on.
INLINE Floats wanted_shares(const SoftmaxCrossEntropy *op, long label, long first, long n) {
    float spread = op->smoothing / op->logits.cols, kept = 1 - op->smoothing;
    Floats shares =
        where(LANE_NUMBERS == (int)(label - first), splat(kept + spread), splat(spread));
    if (!absent(op->class_weights)) shares *= load_some(op->class_weights.data + first, n);
    return where(first_lanes(label < 0 ? 0 : n), shares, splat(0));
}

static void cross_entropy_span(const void *job, Span span) {
    const SoftmaxCrossEntropy op = *(const SoftmaxCrossEntropy *)job;
    long classes = op.logits.cols;
    for (long row = span.begin; row < span.end; row++) {
        const float *logits = op.logits.data + row * classes;
        float *slopes = op.slopes.data + row * classes;
        long label = op.labels.integers[row];

        Floats tops = splat(-INFINITY);
        for (long j = 0, n; (n = classes - j) > 0; j += LANES)
            tops = at_least(where(first_lanes(n), load_some(logits + j, n), tops), tops);
        float top = largest_lane(tops);

        Floats exps = {0}, shares = {0}, shortfalls = {0};
        for (long j = 0, n; (n = classes - j) > 0; j += LANES) {
            Floats shifted = load_some(logits + j, n) - top,
                   wanted = wanted_shares(&op, label, j, n);
            exps += where(first_lanes(n), vector_exp(shifted), splat(0));
            shares += wanted;
            shortfalls -= wanted * shifted;
        }
        float total = sum_of_lanes(exps), weight = sum_of_lanes(shares);
        op.losses.data[row] = weight * logf(total) + sum_of_lanes(shortfalls);

        for (long j = 0, n; (n = classes - j) > 0; j += LANES) {
            Floats given = vector_exp(load_some(logits + j, n) - top) * (weight / total);
            store_some(slopes + j, given - wanted_shares(&op, label, j, n), n);
        }
    }
}

static Error softmax_cross_entropy(Call *call, SoftmaxCrossEntropy op) {
    long rows = op.logits.rows, classes = op.logits.cols;
    REQUIRE(op.logits.ndim == 2 && classes > 0 && classes <= INT32_MAX);
    REQUIRE(is_vector(op.labels, rows) && is_vector(op.losses, rows));
    REQUIRE(absent(op.class_weights) || is_vector(op.class_weights, classes));
    REQUIRE(same_shape(op.logits, op.slopes));
    REQUIRE(all_within(op.labels, -1, classes));
    parallel(call, cross_entropy_span, &op, rows, grain_for(64 + classes));
    return NULL;
}
