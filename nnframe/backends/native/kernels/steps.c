// These kernels move and average the steps of padded sequences, of shape (rows, steps, features).
#include "vector.h"

typedef struct {
    Array x, index, y;
} MoveSteps;

// `indexed` has a step for each entry of the index, which names a step of `other`, or is -1.
static Error check_move(Array indexed, Array index, Array other) {
    REQUIRE(indexed.ndim == 3 && other.ndim == 3 && index.ndim == 2 && disjoint(indexed, other));
    REQUIRE(indexed.shape[0] == index.rows && indexed.shape[1] == index.cols);
    REQUIRE(other.shape[0] == index.rows && other.cols == indexed.cols);
    REQUIRE(all_in_range(index, -1, other.shape[1]));
    return NULL;
}

static void take_steps_span(const void *job, Span span) {
    const MoveSteps *op = job;
    long width = op->x.cols;
    for (long i = span.begin; i < span.end; i++) {
        long step = op->index.integers[i], first = i / op->index.cols * op->x.shape[1];
        if (step < 0)
            memset(op->y.data + i * width, 0, width * sizeof(float));
        else
            memcpy(op->y.data + i * width, op->x.data + (first + step) * width,
                   width * sizeof(float));
    }
}

static Error take_steps(Call *call, MoveSteps op) {
    Error error = check_move(op.y, op.index, op.x);
    if (!error) parallel(call, take_steps_span, &op, op.index.size, grain_for(op.x.cols));
    return error;
}

static void put_steps_span(const void *job, Span span) {
    const MoveSteps *op = job;
    long width = op->x.cols, size = op->y.shape[1] * width;
    memset(op->y.data + span.begin * size, 0, (span.end - span.begin) * size * sizeof(float));
    for (long i = span.begin * op->index.cols; i < span.end * op->index.cols; i++)
        if (op->index.integers[i] >= 0)
            memcpy(op->y.data + i / op->index.cols * size + op->index.integers[i] * width,
                   op->x.data + i * width, width * sizeof(float));
}

static Error put_steps(Call *call, MoveSteps op) {
    Error error = check_move(op.x, op.index, op.y);
    if (!error)
        parallel(call, put_steps_span, &op, op.index.rows, grain_for(op.y.shape[1] * op.y.cols));
    return error;
}

typedef struct {
    Array x, real, y;
} AverageRealSteps;

typedef struct {
    Array dy, real, dx;
} AverageRealStepsGrad;

static Error check_average(Array steps, Array real, Array means) {
    REQUIRE(steps.ndim == 3 && real.ndim == 2 && disjoint(steps, means));
    REQUIRE(steps.shape[0] == real.rows && steps.shape[1] == real.cols);
    REQUIRE(is_matrix(means, real.rows, steps.cols));
    return NULL;
}

static float share_of_a_step(const uint8_t *real, long steps) {
    long count = 0;
    for (long t = 0; t < steps; t++) count += real[t] != 0;
    return 1.0f / max(count, 1);
}

static void average_real_steps_span(const void *job, Span span) {
    const AverageRealSteps *op = job;
    long steps = op->real.cols, width = op->x.cols;
    for (long row = span.begin; row < span.end; row++) {
        const uint8_t *real = op->real.bytes + row * steps;
        float share = share_of_a_step(real, steps);
        for (long j = 0, n; (n = width - j) > 0; j += LANES) {
            Floats sum = {0};
            for (long t = 0; t < steps; t++)
                if (real[t]) sum += load_n(op->x.data + (row * steps + t) * width + j, n);
            store_n(op->y.data + row * width + j, sum * share, n);
        }
    }
}

static Error average_real_steps(Call *call, AverageRealSteps op) {
    Error error = check_average(op.x, op.real, op.y);
    long grain = grain_for(op.real.cols * op.x.cols);
    if (!error) parallel(call, average_real_steps_span, &op, op.real.rows, grain);
    return error;
}

static void average_real_steps_grad_span(const void *job, Span span) {
    const AverageRealStepsGrad *op = job;
    long steps = op->real.cols, width = op->dx.cols;
    for (long row = span.begin; row < span.end; row++) {
        const uint8_t *real = op->real.bytes + row * steps;
        float share = share_of_a_step(real, steps);
        for (long t = 0; t < steps; t++)
            for (long j = 0, n; (n = width - j) > 0; j += LANES)
                store_n(op->dx.data + (row * steps + t) * width + j,
                        real[t] ? load_n(op->dy.data + row * width + j, n) * share : splat(0), n);
    }
}

static Error average_real_steps_grad(Call *call, AverageRealStepsGrad op) {
    Error error = check_average(op.dx, op.real, op.dy);
    long grain = grain_for(op.real.cols * op.dx.cols);
    if (!error) parallel(call, average_real_steps_grad_span, &op, op.real.rows, grain);
    return error;
}
