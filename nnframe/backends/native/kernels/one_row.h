// This kernel multiplies a single row by a row-major matrix (GEMV). The time goes into reading the
// matrix, which is fastest along its rows, so there are no tiles. The bits are those of a tile.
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

static void multiply_row_span(const void *job, Span span) {
    const Product p = *(const Product *)job;
    const Matrix b = row_major(p.b.data + span.begin, p.b.row_stride);
    long cols = span.end - span.begin, i = 0;
    Floats sums[MAX_ROW_SPAN / LANES];
    memset(sums, 0, round_up(cols, LANES) * sizeof(float));
    for (; i + ROWS_AT_ONCE <= p.k; i += ROWS_AT_ONCE)
        add_rows_of_b(sums, p.a.data + i, submatrix(b, i, 0), ROWS_AT_ONCE, cols);
    for (; i < p.k; i++) add_rows_of_b(sums, p.a.data + i, submatrix(b, i, 0), 1, cols);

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
