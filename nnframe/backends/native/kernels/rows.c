// These kernels weight the rows of a batch.
#include "vector.h"

typedef struct {
    Array x, factors, out;
} ScaleRows;

static void scale_rows_span(const void *job, Span span) {
    const ScaleRows op = *(const ScaleRows *)job;
    long width = op.x.size / op.factors.size;
    for (long row = span.begin; row < span.end; row++) {
        float factor = op.factors.data[row];
        for (long i = row * width, n; (n = (row + 1) * width - i) > 0; i += LANES)
            store_n(op.out.data + i, load_n(op.x.data + i, n) * factor, n);
    }
}

static Error scale_rows(Call *call, ScaleRows op) {
    long rows = op.x.shape[0];
    REQUIRE(op.x.ndim >= 1 && same_shape(op.x, op.out) && is_vector(op.factors, rows));
    if (rows) parallel(call, scale_rows_span, &op, rows, grain_for(op.x.size / rows));
    return NULL;
}

typedef struct {
    Array a, b;
} Dot;

enum { DOT_PARTS = 64 };

typedef struct {
    const float *a, *b;
    long grain;
    double *parts;
} DotJob;

static void dot_span(const void *job, Span span) {
    typedef double Doubles __attribute__((vector_size(8 * LANES)));
    const DotJob *dot = job;
    Doubles sums = {0};
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES)
        sums += __builtin_convertvector(load_n(dot->a + i, n), Doubles) *
                __builtin_convertvector(load_n(dot->b + i, n), Doubles);
    double sum = 0;
    for (int i = 0; i < LANES; i++) sum += sums[i];
    dot->parts[span.begin / dot->grain] = sum;
}

static Error dot(Call *call, Dot op) {
    REQUIRE(same_shape(op.a, op.b));
    double parts[DOT_PARTS];
    DotJob job = {op.a.data, op.b.data, max(grain_for(1), ceil_div(op.a.size, DOT_PARTS)), parts};
    parallel(call, dot_span, &job, op.a.size, job.grain);
    for (long i = 0; i * job.grain < op.a.size; i++) call->result += parts[i];
    return NULL;
}

typedef struct {
    Array x, out;
} SumSquares;

static Error sum_squares(Call *call, SumSquares op) {
    REQUIRE(op.out.size == 1);
    Error error = dot(call, (Dot){op.x, op.x});
    *op.out.doubles = call->result;
    return error;
}
