// These kernels multiply a single row by a matrix (GEMV). The time goes into reading the matrix,
// which is fastest in the order that it is stored, so there are no tiles. The bits are a tile's.
#pragma once

#include "pack.h"

enum { ROWS_AT_ONCE = 8, MAX_ROW_SPAN = 2048, MIN_PARALLEL_ROW = 1 << 17 };

INLINE void add_rows_of_b(Floats *sums, const float *a, Matrix b, int rows, long cols) {
    for (long j = 0, n; (n = cols - j) > 0; j += LANES, sums++) {
        Floats sum = *sums;
        UNROLLED for (int i = 0; i < rows; i++) {
            sum = multiply_add(broadcast(a + i), load_n(submatrix(b, i, j).data, n), sum);
        }
        *sums = sum;
    }
}

INLINE void sum_by_rows(Floats *sums, const float *a, Matrix b, long depth, long cols) {
    long i = 0;
    memset(sums, 0, round_up(cols, LANES) * sizeof(float));
    for (; i + ROWS_AT_ONCE <= depth; i += ROWS_AT_ONCE)
        add_rows_of_b(sums, a + i, submatrix(b, i, 0), ROWS_AT_ONCE, cols);
    for (; i < depth; i++) add_rows_of_b(sums, a + i, submatrix(b, i, 0), 1, cols);
}

// Here b is column-major, as tied output weights are. The columns are too short for the processor
// to prefetch them, so the next ones are asked for in one run.
INLINE void sum_by_columns(Floats *sums, const float *a, Matrix b, long depth, long cols) {
    for (long j = 0; j < cols; j += LANES) {
        const float *next = submatrix(b, 0, j + LANES < cols ? j + LANES : j).data;
        Floats sum = {0};
        for (long p = 0; p < depth; p += LANES) {
            UNROLLED for (int i = 0; i < LANES * LANES; i += LINE)
                __builtin_prefetch(next + p * LANES + i, 0, 2);
            Floats rows[LANES];
            load_columns(rows, submatrix(b, p, j).data, b.col_stride, cols - j, depth - p);
            UNROLLED for (int i = 0; i < LANES; i++) {
                if (p + i < depth) sum = multiply_add(broadcast(a + p + i), rows[i], sum);
            }
        }
        *sums++ = sum;
    }
}

static void multiply_row_span(const void *job, Span span) {
    const Product p = *(const Product *)job;
    const Matrix b = submatrix(p.b, 0, span.begin);
    long cols = span.end - span.begin;
    Floats sums[MAX_ROW_SPAN / LANES];
    if (b.col_stride == 1)
        sum_by_rows(sums, p.a.data, row_major(b.data, b.row_stride), p.k, cols);
    else
        sum_by_columns(sums, p.a.data, b, p.k, cols);

    float *y = p.y + span.begin, *z = p.z ? p.z + span.begin : y;
    for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
        Floats addend = p.addend.data ? load_n(p.addend.data + span.begin + j, n) : splat(0);
        store_n(z + j, multiply_add(sums[j / LANES], splat(p.scale), addend), n);
    }
    activate_block(p.activation, z, y, 1, cols, 0);
}

static void multiply_row(Call *call, const Product *p) {
    long threads = p->n * p->k < MIN_PARALLEL_ROW ? 1 : call->threads;
    long grain = min(MAX_ROW_SPAN, round_up(ceil_div(p->n, threads), RUN));
    parallel(call, multiply_row_span, p, p->n, grain);
}
