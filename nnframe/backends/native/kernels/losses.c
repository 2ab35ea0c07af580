// These kernels compute losses that are a mean over each row, and their derivatives.
#include "functions.h"

enum { SQUARED, ABSOLUTE, HUBER, LOGISTIC }; // The order is that of LOSSES in numpy_ops.

typedef struct {
    Array y, t;
    int64_t kind;
    double delta;
    Array losses, slopes;
} ElementwiseLoss;

INLINE Floats loss_and_slope(long kind, float delta, Floats y, Floats t, Floats *slope) {
    Floats error = y - t, zero = {0};
    switch (kind) {
    case SQUARED: *slope = 2 * error; return error * error;
    case ABSOLUTE:
        *slope = where(error > 0, splat(1), where(error < 0, splat(-1), error));
        return vector_abs(error);
    case HUBER:
        *slope = clamp_max(clamp_min(error, splat(-delta)), splat(delta));
        return *slope * (error - *slope / 2);
    default:
        *slope = sigmoid(y) - t;
        Floats tail = vector_log1p(vector_exp(-vector_abs(y)));
        return t * clamp_min(-y, zero) + (1 - t) * clamp_min(y, zero) + tail;
    }
}

// Vectors run across the ends of rows, because a row often has only one output.
static void elementwise_loss_span(const void *job, Span span) {
    const ElementwiseLoss op = *(const ElementwiseLoss *)job;
    long width = op.y.size / op.losses.size, row = span.begin, column = 0;
    double sum = 0;
    for (long i = row * width, n; (n = min(LANES, span.end * width - i)) > 0; i += LANES) {
        Floats y = load_n(op.y.data + i, n), t = load_n(op.t.data + i, n), slope;
        Floats loss = loss_and_slope(op.kind, op.delta, y, t, &slope);
        loss = where(t == t, loss, splat(0)), slope = where(t == t, slope, splat(0));
        store_n(op.slopes.data + i, slope / (float)width, n);
        for (long lane = 0; lane < n; lane++) {
            sum += loss[lane];
            if (++column < width) continue;
            op.losses.data[row++] = sum / width;
            sum = column = 0;
        }
    }
}

static Error elementwise_loss(Call *call, ElementwiseLoss op) {
    long rows = op.y.shape[0];
    REQUIRE(op.y.ndim >= 1 && op.y.size >= rows && is_vector(op.losses, rows));
    REQUIRE(same_shape(op.y, op.t) && same_shape(op.y, op.slopes));
    REQUIRE(op.kind >= SQUARED && op.kind <= LOGISTIC);
    if (rows) parallel(call, elementwise_loss_span, &op, rows, grain_for(op.y.size / rows));
    return NULL;
}

typedef struct {
    Array labels, step_losses, losses, slopes;
} AverageSteps;

static void average_steps_span(const void *job, Span span) {
    const AverageSteps op = *(const AverageSteps *)job;
    long steps = op.labels.cols, width = steps * op.slopes.cols;
    for (long row = span.begin; row < span.end; row++) {
        long real = 0;
        double sum = 0;
        for (long i = row * steps; i < (row + 1) * steps; i++) {
            real += op.labels.integers[i] != -1;
            sum += op.step_losses.data[i];
        }
        float share = 1.0 / max(real, 1);
        op.losses.data[row] = (float)sum * share;
        for (long i = row * width; i < (row + 1) * width; i++) op.slopes.data[i] *= share;
    }
}

static Error average_steps(Call *call, AverageSteps op) {
    long rows = op.labels.rows, steps = op.labels.cols;
    REQUIRE(op.labels.ndim == 2 && same_shape(op.labels, op.step_losses));
    REQUIRE(op.slopes.ndim == 3 && op.slopes.shape[0] == rows && op.slopes.shape[1] == steps);
    REQUIRE(is_vector(op.losses, rows));
    parallel(call, average_steps_span, &op, rows, grain_for(steps * op.slopes.cols));
    return NULL;
}
