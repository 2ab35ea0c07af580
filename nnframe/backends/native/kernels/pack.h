// Packing copies a block of a matrix into the order in which tiles read it.
#pragma once

#include "tile.h"

// The L2 cache holds about this many floats. Processors with AVX-512 have the larger ones.
enum { L2_FLOATS = LANES == 16 ? 1 << 19 : 1 << 17, L2_BLOCK = LANES == 16 ? 1 << 16 : 1 << 15 };

INLINE Matrix submatrix(Matrix m, long row, long col) {
    m.data += row * m.row_stride + col * m.col_stride;
    return m;
}

typedef struct {
    Matrix m;
    long rows, cols;
} Block;

// This is the block or its transpose, whichever is row-major.
INLINE Block as_stored(Block block) {
    return block.m.col_stride == 1 ? block : (Block){transposed(block.m), block.cols, block.rows};
}

// This queues the first rows of a row-major block, and drops them from it.
INLINE void queue_prefetch(PrefetchQueue *prefetch, Block *part, long rows) {
    for (; rows > 0 && part->rows > 0; rows--, part->rows--, part->m = submatrix(part->m, 1, 0))
        for (long j = 0; j < part->cols && prefetch->count < prefetch->limit; j += RUN)
            prefetch->runs[prefetch->count++] = part->m.data + j;
}

// This cuts b into row-major panels of TILE_COLS columns, and pads the last to a whole vector.
static void pack_b(Matrix b, long depth, long cols, float *out) {
    for (long p = 0; p < depth && b.col_stride == 1; p++) {
        const float *row = submatrix(b, p, 0).data;
        float *panel = out + p * TILE_COLS;
        for (long n = cols; n > 0; n -= TILE_COLS, row += TILE_COLS, panel += TILE_COLS * depth) {
            UNROLLED for (int j = 0; j < TILE_COLS; j += LINE)
                __builtin_prefetch(row + 8 * b.row_stride + j);
            UNROLLED for (int j = 0; j < TILE_COLS; j += LANES) {
                if (j < n) store(panel + j, load_n(row + j, n - j));
            }
        }
    }
    for (long j = 0; j < cols && b.col_stride != 1; j += LANES) {
        float *panel = out + j / TILE_COLS * TILE_COLS * depth + j % TILE_COLS;
        for (long p = 0; p < depth; p += LANES) {
            Floats rows[LANES];
            load_columns(rows, submatrix(b, p, j).data, b.col_stride, cols - j, depth - p);
            UNROLLED for (int i = 0; i < LANES; i++) {
                if (p + i < depth) store(panel + (p + i) * TILE_COLS, rows[i]);
            }
        }
    }
}

// This cuts a column-major a into column-major panels of TILE_ROWS rows. It takes eight columns at
// a time, which fill three cache lines of a panel, and prefetches the next eight.
static void pack_a(Matrix a, long rows, long depth, float *out) {
    long whole = rows / TILE_ROWS * TILE_ROWS;
    for (long first = 0; first < depth; first += 8) {
        long end = min(first + 8, depth);
        for (unsigned long i = 0, line = 0; i < (unsigned long)whole; i += TILE_ROWS) {
            for (long j = 0; j < 3; j++, line++) {
                __builtin_prefetch(a.data + (end + line % 8) * a.col_stride + line / 8 * LINE, 0,
                                   2);
                __builtin_prefetch(out + i * depth + end * TILE_ROWS + j * LINE, 1, 2);
            }
            for (long p = first; p < end; p++)
                memcpy(out + i * depth + p * TILE_ROWS, a.data + p * a.col_stride + i,
                       sizeof(float[TILE_ROWS]));
        }
    }
    for (long p = 0; p < depth && whole < rows; p++)
        for (long i = 0; i < TILE_ROWS; i++)
            out[whole * depth + p * TILE_ROWS + i] =
                whole + i < rows ? a.data[p * a.col_stride + whole + i] : 0;
}

// This rounds to the nearest bfloat16, with ties to even, in the high half of each lane.
INLINE Bits to_bfloat16(Floats x) {
    Floats rounded = (Floats)((Bits)x + 0x7FFF + ((Bits)x >> 16 & 1));
    return (Bits)where(x == x, rounded, splat(NAN)) >> 16 << 16;
}

INLINE Floats pair_up(Floats first, Floats second) {
    return (Floats)(to_bfloat16(first) | to_bfloat16(second) >> 16);
}

// This turns panels into bfloat16 pairs, in place. Each keeps its start, and halves its depth.
static void pair_panels(float *panel, long lines, long width, long depth) {
    for (; lines > 0; lines -= width, panel += width * depth)
        for (long p = 0; p < depth; p += 2)
            for (long j = 0, n; (n = min(width, round_up(lines, LANES)) - j) > 0; j += LANES) {
                Floats first = load_n(panel + p * width + j, n);
                Floats second = p + 1 < depth ? load_n(panel + (p + 1) * width + j, n) : splat(0);
                store_n(panel + p / 2 * width + j, pair_up(first, second), n);
            }
}

#define EVEN_LANES(i) (2 * (i))
#define ODD_LANES(i) (2 * (i) + 1)

// This copies a row-major a as bfloat16 pairs. The rows of the copy are `depth` apart.
static void pair_rows(Matrix a, long rows, long depth, float *out) {
    for (long i = 0; i < rows; i++, a.data += a.row_stride, out += depth)
        for (long p = 0, n; (n = depth - p) > 0; p += 2 * LANES) {
            Floats low = load_n(a.data + p, n);
            Floats high = n > LANES ? load_n(a.data + p + LANES, n - LANES) : splat(0);
            Floats pairs = pair_up(SHUFFLE(low, high, EVEN_LANES), SHUFFLE(low, high, ODD_LANES));
            store_n(out + p / 2, pairs, ceil_div(n, 2));
        }
}
