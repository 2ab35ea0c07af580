// A second factor that serves many products is packed only once.
#pragma once

#include "pack.h"

typedef struct {
    Matrix b;
    long depth, cols;
    float *packed;
} Prepacked;

static long prepacked_size(long depth, long cols) {
    return depth * round_up(cols, TILE_COLS);
}

static Prepacked prepack(Matrix b, long depth, long cols, float *packed) {
    pack_b(b, depth, cols, packed);
    return (Prepacked){b, depth, cols, packed};
}

// This computes y = a @ b + addend on this thread. y is contiguous, and a is row-major.
// Meanwhile it prefetches what is in the queue.
static void multiply_prepacked(Call *call, Matrix a, long rows, Prepacked b, Matrix addend,
                               float *y, PrefetchQueue *prefetch) {
    if (call->bfloat16) {
        multiply(call, &(Product){rows, b.cols, b.depth, a, b.b, 1, addend, .y = y, b.cols});
        return;
    }
    Tile tile = {.depth = b.depth, .scale = 1, .stride = b.cols, .prefetch = prefetch};
    // A single row of tiles is a strip. Otherwise each panel of b serves all rows in turn.
    long whole = rows == TILE_ROWS ? b.cols / TILE_COLS : 0;
    if (whole) {
        tile.a = a, tile.b = row_major(b.packed, TILE_COLS), tile.addend = addend, tile.out = y;
        compute_strip(&tile, whole, TILE_COLS * b.depth);
    }
    for (long col = whole * TILE_COLS; col < b.cols; col += TILE_COLS) {
        tile.cols = min(TILE_COLS, b.cols - col);
        tile.b = row_major(b.packed + col * b.depth, TILE_COLS);
        for (long row = 0; row < rows; row += TILE_ROWS) {
            tile.a = submatrix(a, row, 0);
            tile.addend = submatrix(addend, row, col);
            tile.out = y + row * b.cols + col;
            compute_tile(&tile, min(TILE_ROWS, rows - row), false);
        }
    }
}
