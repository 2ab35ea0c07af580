// Ops that treat each column of a table on its own.
#include "vector.h"

typedef struct {
    Array x, factors, y;
} ScaleColumns;

static void scale_columns_span(const void *job, Span span) {
    const ScaleColumns op = *(const ScaleColumns *)job;
    long cols = op.x.cols;
    for (long i = span.begin * cols; i < span.end * cols; i += cols)
        for (long j = 0, n; (n = cols - j) > 0; j += LANES)
            store_some(op.y.data + i + j,
                       load_some(op.x.data + i + j, n) * load_some(op.factors.data + j, n), n);
}

static Error scale_columns(Call *call, ScaleColumns op) {
    REQUIRE(op.x.ndim >= 1 && same_shape(op.x, op.y) && is_vector(op.factors, op.x.cols));
    parallel(call, scale_columns_span, &op, op.x.rows, grain_for(op.x.cols));
    return NULL;
}

typedef struct {
    Array a, b, out;
} DotColumns;

static void dot_columns_span(const void *job, Span span) {
    const DotColumns op = *(const DotColumns *)job;
    for (long j = span.begin, n; (n = span.end - j) > 0; j += LANES) {
        Floats sum = {0};
        for (long i = j; i < op.a.size; i += op.a.cols)
            sum += load_some(op.a.data + i, n) * load_some(op.b.data + i, n);
        store_some(op.out.data + j, sum, n);
    }
}

static Error dot_columns(Call *call, DotColumns op) {
    REQUIRE(op.a.ndim >= 1 && same_shape(op.a, op.b) && is_vector(op.out, op.a.cols));
    parallel(call, dot_columns_span, &op, op.a.cols, round_up(grain_for(op.a.rows), LANES));
    return NULL;
}
