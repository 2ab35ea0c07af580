// These kernels embed a table's categorical columns, and compute the gradient.
#include "vector.h"

typedef struct {
    Array x, others, columns, sizes, w, rows, y;
} EmbedColumns;

static void embed_columns_span(const void *job, Span span) {
    const EmbedColumns op = *(const EmbedColumns *)job;
    for (long i = span.begin; i < span.end; i++) {
        const float *x = op.x.data + i * op.x.cols;
        float *y = op.y.data + i * op.y.cols;
        for (long j = 0; j < op.others.size; j++) *y++ = x[op.others.integers[j]];
        for (long c = 0, first = 0; c < op.columns.size; first += op.sizes.integers[c++]) {
            float code = rintf(x[op.columns.integers[c]]);
            long last = op.sizes.integers[c] - 1; // Whatever the code, even NaN, its row exists.
            long row = first + (code > 0 ? code < 0x1p62f ? min((long)code, last) : last : 0);
            op.rows.integers[i * op.columns.size + c] = row;
            memmove(y + c * op.w.cols, op.w.data + row * op.w.cols, op.w.cols * sizeof *y);
        }
    }
}

static Error embed_columns(Call *call, EmbedColumns op) {
    long columns = op.columns.size, total = 0;
    REQUIRE(op.x.ndim == 2 && op.w.ndim == 2 && op.others.size + columns == op.x.cols);
    REQUIRE(all_in_range(op.others, 0, op.x.cols) && all_in_range(op.columns, 0, op.x.cols));
    REQUIRE(is_vector(op.sizes, columns) && all_in_range(op.sizes, 1, op.w.rows + 1));
    for (long c = 0; c < columns; c++) total += op.sizes.integers[c];
    REQUIRE(total == op.w.rows && is_matrix(op.rows, op.x.rows, columns));
    REQUIRE(is_matrix(op.y, op.x.rows, op.others.size + columns * op.w.cols));
    REQUIRE(disjoint(op.rows, op.others) && disjoint(op.rows, op.columns) &&
            disjoint(op.rows, op.sizes));
    REQUIRE(disjoint(op.y, op.others) && disjoint(op.y, op.columns) && disjoint(op.y, op.sizes));
    parallel(call, embed_columns_span, &op, op.x.rows, grain_for(op.y.cols));
    return NULL;
}

typedef struct {
    Array dy, others, dvectors, dx;
} EmbedColumnsGrad;

static void embed_columns_grad_span(const void *job, Span span) {
    const EmbedColumnsGrad op = *(const EmbedColumnsGrad *)job;
    long width = op.dy.cols - op.others.size;
    for (long i = span.begin; i < span.end; i++) {
        const float *dy = op.dy.data + i * op.dy.cols;
        memmove(op.dvectors.data + i * width, dy + op.others.size, width * sizeof *dy);
        if (is_none(op.dx)) continue;
        float *dx = memset(op.dx.data + i * op.dx.cols, 0, op.dx.cols * sizeof *dx);
        for (long j = 0; j < op.others.size; j++) dx[op.others.integers[j]] = dy[j];
    }
}

static Error embed_columns_grad(Call *call, EmbedColumnsGrad op) {
    long rows = op.dy.rows, columns = op.dvectors.shape[1];
    REQUIRE(op.dy.ndim == 2 && op.dvectors.ndim == 3 && op.dvectors.shape[0] == rows);
    REQUIRE(op.others.size + columns * op.dvectors.cols == op.dy.cols);
    REQUIRE(is_none(op.dx) || is_matrix(op.dx, rows, op.others.size + columns));
    REQUIRE(all_in_range(op.others, 0, op.others.size + columns));
    REQUIRE(disjoint(op.others, op.dvectors) && (is_none(op.dx) || disjoint(op.others, op.dx)));
    parallel(call, embed_columns_grad_span, &op, rows, grain_for(op.dy.cols));
    return NULL;
}
