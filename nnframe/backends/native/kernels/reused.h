// Products whose second factor is the same time after time, and is therefore packed only once.
#pragma once

#include "pack.h"

typedef struct {
    Matrix b;
    long depth, cols;
    float *packed;
} Reused;

static long room_to_reuse(long depth, long cols) {
    return depth * round_up(cols, TILE_COLS);
}

static Reused reuse(Matrix b, long depth, long cols, float *room) {
    pack_b(b, depth, cols, room);
    return (Reused){b, depth, cols, room};
}

// y = a @ b + addend, on this thread. The rows of y follow each other, and a is row-major.
static void multiply_reused(Call *call, Matrix a, long rows, Reused b, Matrix addend, float *y) {
    if (call->bfloat16) {
        multiply(call, &(Product){rows, b.cols, b.depth, a, b.b, 1, addend, .y = y, b.cols});
        return;
    }
    Ahead nothing;
    nothing.count = nothing.lines_fetched = 0;
    Tile tile = {.depth = b.depth, .scale = 1, .stride = b.cols, .ahead = &nothing};
    for (long col = 0; col < b.cols; col += TILE_COLS) {
        tile.cols = least(TILE_COLS, b.cols - col);
        tile.b = row_major(b.packed + col * b.depth, TILE_COLS);
        for (long row = 0; row < rows; row += TILE_ROWS) {
            tile.a = from(a, row, 0);
            tile.addend = from(addend, row, col);
            tile.out = y + row * b.cols + col;
            compute_tile(&tile, least(TILE_ROWS, rows - row), false);
        }
    }
}
