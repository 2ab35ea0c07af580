// The mean squared error of each row, with its derivative.
#include "vector.h"

typedef struct {
    Array y, t, losses, slopes;
} SquaredError;

static void squared_error_span(const void *job, Span span) {
    const SquaredError op = *(const SquaredError *)job;
    long width = op.y.size / op.losses.size;
    for (long row = span.begin; row < span.end; row++) {
        double sum = 0;
        for (long i = row * width; i < (row + 1) * width; i++) {
            float error = op.y.data[i] - op.t.data[i];
            sum += error * error;
            op.slopes.data[i] = 2 * error / width;
        }
        op.losses.data[row] = sum / width;
    }
}

static Error squared_error(Call *call, SquaredError op) {
    long rows = op.y.shape[0];
    REQUIRE(op.y.ndim >= 1 && is_vector(op.losses, rows));
    REQUIRE(same_shape(op.y, op.t) && same_shape(op.y, op.slopes));
    if (rows) parallel(call, squared_error_span, &op, rows, grain_for(op.y.size / rows));
    return NULL;
}
