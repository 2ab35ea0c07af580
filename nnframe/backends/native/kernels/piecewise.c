// These kernels compute piecewise-linear functions of a table's columns, and their gradient.
#include "../scratch.h"
#include "vector.h"

// One column's vectors are short, and plain loads and stores of them beat masked ones.
typedef float Float4 __attribute__((vector_size(16)));

INLINE Float4 load4(const float *p, long n) {
    Float4 v = {0};
    if (n >= 4)
        memcpy(&v, p, sizeof v);
    else
        v = (Float4){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
    return v;
}

INLINE void store4(float *p, Float4 v, long n) {
    if (n >= 4)
        memcpy(p, &v, sizeof v);
    else
        for (long i = 0; i < n; i++) p[i] = v[i];
}

// Whatever the place, even NaN, the piece is one that exists.
INLINE long piece_at(float place, long pieces) {
    return min(place > 0 ? place < 0x1p30f ? (long)place : pieces : 0, pieces - 1);
}

typedef struct {
    Array x, columns, knots, w, places, y;
} PiecewiseLinear;

typedef struct {
    PiecewiseLinear op;
    const float *starts; // It holds the value at the start of each piece, laid out like w.
} PiecewiseJob;

enum { SEARCHES = 8 }; // This many binary searches are interleaved, to hide load latency.

INLINE void find_places(const PiecewiseLinear *op, long first, long rows, long c) {
    const float *knots = op->knots.data + c * op->knots.cols, *left[SEARCHES];
    float x[SEARCHES];
    UNROLLED for (long i = 0; i < SEARCHES; i++) {
        x[i] = op->x.data[(first + min(i, rows - 1)) * op->x.cols + op->columns.integers[c]];
        left[i] = knots;
    }
    for (long count = op->knots.cols - 1; count > 1; count -= count / 2) {
        UNROLLED for (long i = 0; i < SEARCHES; i++) left[i] +=
            count / 2 & -(long)(left[i][count / 2] <= x[i]);
    }
    for (long i = 0; i < min(rows, SEARCHES); i++) {
        float share = (x[i] - left[i][0]) / (left[i][1] - left[i][0]);
        share = share > 0 ? share : 0;
        op->places.data[(first + i) * op->places.cols + c] =
            (left[i] - knots) + (share < 1 ? share : 1);
    }
}

static void piecewise_linear_span(const void *shared, Span span) {
    const PiecewiseJob job = *(const PiecewiseJob *)shared;
    const PiecewiseLinear op = job.op;
    long columns = op.columns.size, pieces = op.w.shape[1], nout = op.w.cols;
    for (long row = span.begin; row < span.end; row += SEARCHES)
        for (long c = 0; c < columns; c++) find_places(&op, row, span.end - row, c);
    for (long row = span.begin; row < span.end; row++) {
        float *y = op.y.data + row * op.y.cols;
        memmove(y, op.x.data + row * op.x.cols, op.x.cols * sizeof *y);
        y += op.x.cols;
        for (long c = 0; c < columns; c++, y += nout) {
            float place = op.places.data[row * columns + c];
            long piece = piece_at(place, pieces), at = (c * pieces + piece) * nout;
            for (long j = 0, n; (n = nout - j) > 0; j += 4) {
                Float4 rise = (place - piece) * load4(op.w.data + at + j, n);
                store4(y + j, load4(job.starts + at + j, n) + rise, n);
            }
        }
    }
}

static Error piecewise_linear(Call *call, PiecewiseLinear op) {
    long rows = op.x.rows, columns = op.columns.size, pieces = op.w.shape[1], nout = op.w.cols;
    REQUIRE(op.columns.ndim == 1 && all_in_range(op.columns, 0, op.x.cols));
    REQUIRE(op.w.ndim == 3 && op.w.shape[0] == columns && op.w.size);
    REQUIRE(is_matrix(op.knots, columns, pieces + 1) && is_matrix(op.places, rows, columns));
    REQUIRE(is_matrix(op.y, rows, op.x.cols + columns * nout));
    REQUIRE(disjoint(op.columns, op.y) && disjoint(op.columns, op.places));
    float *starts = scratch(call, KERNEL_SCRATCH, op.w.size);
    if (!starts) return NULL;
    for (long c = 0; c < columns; c++)
        for (long j = 0, n; (n = nout - j) > 0; j += 4) {
            Float4 sum = {0};
            for (long at = c * pieces * nout + j; at < (c + 1) * pieces * nout; at += nout) {
                store4(starts + at, sum, n);
                sum += load4(op.w.data + at, n);
            }
        }
    PiecewiseJob job = {op, starts};
    parallel(call, piecewise_linear_span, &job, rows, round_up(grain_for(4 * op.y.cols), SEARCHES));
    return NULL;
}

typedef struct {
    Array places, dy;
    int64_t nin;
    Array dw;
} PiecewiseLinearGrad;

// A row counts in full for the pieces before its own, and by its share for that one. So it is
// split between its piece and the one before, and each piece then adds all those after it.
static void piecewise_linear_grad_span(const void *job, Span span) {
    const PiecewiseLinearGrad op = *(const PiecewiseLinearGrad *)job;
    long columns = op.places.cols, pieces = op.dw.shape[1], nout = op.dw.cols, size = pieces * nout;
    memset(op.dw.data + span.begin * size, 0, (span.end - span.begin) * size * sizeof(float));
    for (long row = 0; row < op.places.rows; row++)
        for (long c = span.begin; c < span.end; c++) {
            float place = op.places.data[row * columns + c];
            long piece = piece_at(place, pieces);
            const float *dy = op.dy.data + row * op.dy.cols + op.nin + c * nout;
            float *own = op.dw.data + c * size + piece * nout;
            for (long j = 0, n; (n = nout - j) > 0; j += 4) {
                Float4 g = load4(dy + j, n), part = (place - piece) * g;
                store4(own + j, load4(own + j, n) + part, n);
                if (piece) store4(own - nout + j, load4(own - nout + j, n) + (g - part), n);
            }
        }
    for (long c = span.begin; c < span.end; c++)
        for (long j = 0, n; (n = nout - j) > 0; j += 4) {
            Float4 sum = {0};
            for (long at = (c + 1) * size - nout + j; at >= c * size; at -= nout) {
                sum += load4(op.dw.data + at, n);
                store4(op.dw.data + at, sum, n);
            }
        }
}

static Error piecewise_linear_grad(Call *call, PiecewiseLinearGrad op) {
    long rows = op.places.rows, columns = op.places.cols;
    REQUIRE(op.dw.ndim == 3 && op.dw.shape[0] == columns && op.dw.size);
    REQUIRE(op.nin >= 0 && op.dy.rows == rows && op.dy.cols - columns * op.dw.cols == op.nin);
    parallel(call, piecewise_linear_grad_span, &op, columns, grain_for(rows * op.dw.cols));
    return NULL;
}
