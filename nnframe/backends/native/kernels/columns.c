// These kernels treat each column of a table on its own.
#include "vector.h"

typedef struct {
    Array x, factors, y;
} ScaleColumns;

static void scale_columns_span(const void *job, Span span) {
    const ScaleColumns op = *(const ScaleColumns *)job;
    long cols = op.x.cols;
    for (long i = span.begin * cols; i < span.end * cols; i += cols)
        for (long j = 0, n; (n = cols - j) > 0; j += LANES)
            store_n(op.y.data + i + j,
                    load_n(op.x.data + i + j, n) * load_n(op.factors.data + j, n), n);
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
            sum += load_n(op.a.data + i, n) * load_n(op.b.data + i, n);
        store_n(op.out.data + j, sum, n);
    }
}

static Error dot_columns(Call *call, DotColumns op) {
    REQUIRE(op.a.ndim >= 1 && same_shape(op.a, op.b) && is_vector(op.out, op.a.cols));
    parallel(call, dot_columns_span, &op, op.a.cols, round_up(grain_for(op.a.rows), LANES));
    return NULL;
}

typedef struct {
    Array x;
    int64_t start, count, out_start;
    Array out;
} CopyColumns;

static void copy_columns_span(const void *job, Span span) {
    const CopyColumns op = *(const CopyColumns *)job;
    for (long row = span.begin; row < span.end; row++)
        memcpy(op.out.data + row * op.out.cols + op.out_start,
               op.x.data + row * op.x.cols + op.start, op.count * sizeof(float));
}

static Error copy_columns(Call *call, CopyColumns op) {
    REQUIRE(op.x.ndim == op.out.ndim && is_matrix(op.out, op.x.rows, op.out.cols));
    REQUIRE(op.start >= 0 && op.count >= 0 && op.count <= op.x.cols - op.start);
    REQUIRE(op.out_start >= 0 && op.count <= op.out.cols - op.out_start && disjoint(op.x, op.out));
    parallel(call, copy_columns_span, &op, op.x.rows, grain_for(op.count));
    return NULL;
}
