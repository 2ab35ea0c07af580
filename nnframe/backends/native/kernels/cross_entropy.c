// This kernel computes softmax cross-entropy and its derivative.
#include "functions.h"

typedef struct {
    Array logits, labels, class_weights;
    double smoothing;
    Array losses, slopes;
} SoftmaxCrossEntropy;

// Classes are usually few, so each lane has a row of its own, and a vector is one class's column.
static void cross_entropy_of_rows(const SoftmaxCrossEntropy *op, long first, long rows) {
    long classes = op->logits.cols;
    const float *logits = op->logits.data + first * classes, *weights = op->class_weights.data;
    Ints labels = {0};
    for (long i = 0; i < rows; i++) labels[i] = (int32_t)op->labels.integers[first + i];
    Floats off_value = where(labels < 0, splat(0), splat(op->smoothing / classes));
    Floats on_value = off_value + (float)(1 - op->smoothing), columns[LANES];
#define TARGET(class) \
    (where(labels == (int)(class), on_value, off_value) * (weights ? weights[class] : 1))

    Floats peak = splat(-INFINITY);
    for (long j = 0, n; (n = min(LANES, classes - j)) > 0; j += LANES) {
        load_columns(columns, logits + j, classes, rows, n);
        for (long c = 0; c < n; c++) peak = clamp_min(columns[c], peak);
    }

    Floats total = {0}, weight = {0}, weighted_gaps = {0};
    for (long j = 0, n; (n = min(LANES, classes - j)) > 0; j += LANES) {
        if (classes > LANES) load_columns(columns, logits + j, classes, rows, n);
        Floats exps = {0}, targets = {0}, gaps = {0}; // Short sums lose less to rounding.
        for (long c = 0; c < n; c++) {
            exps += vector_exp(columns[c] - peak);
            targets += TARGET(j + c);
            gaps += TARGET(j + c) * (peak - columns[c]);
        }
        total += exps, weight += targets, weighted_gaps += gaps;
    }
    store_n(op->losses.data + first, weight * vector_log(total) + weighted_gaps, rows);

    Floats factor = weight / total;
    for (long j = 0, n; (n = min(LANES, classes - j)) > 0; j += LANES) {
        if (classes > LANES) load_columns(columns, logits + j, classes, rows, n);
        for (long c = 0; c < n; c++)
            columns[c] = vector_exp(columns[c] - peak) * factor - TARGET(j + c);
        transpose(columns);
        for (long i = 0; i < rows; i++)
            store_n(op->slopes.data + (first + i) * classes + j, columns[i], n);
    }
}

static void cross_entropy_span(const void *job, Span span) {
    for (long row = span.begin; row < span.end; row += LANES)
        cross_entropy_of_rows(job, row, min(LANES, span.end - row));
}

static Error softmax_cross_entropy(Call *call, SoftmaxCrossEntropy op) {
    long rows = op.logits.rows, classes = op.logits.cols;
    REQUIRE(op.logits.ndim == 2 && classes > 0 && classes <= INT32_MAX);
    REQUIRE(is_vector(op.labels, rows) && is_vector(op.losses, rows));
    REQUIRE(is_none(op.class_weights) || is_vector(op.class_weights, classes));
    REQUIRE(same_shape(op.logits, op.slopes));
    REQUIRE(all_in_range(op.labels, -1, classes));
    parallel(call, cross_entropy_span, &op, rows, round_up(grain_for(4 * classes), LANES));
    return NULL;
}
