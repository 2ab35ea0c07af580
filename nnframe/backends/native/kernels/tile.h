// The innermost part of the product: a few rows by a few vectors, summed in registers.
#pragma once

#include "product.h"
#include "vector.h"

// The sums must fit in the registers, beside one row of b and an element of a.
enum { TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2, TILE_COLS = TILE_VECTORS * LANES };

typedef struct {
    long cols, depth;
    Matrix a, b, addend; // The rows of b are padded to whole vectors.
    float scale;
    float *out;
    long stride;
} Tile;

INLINE void sum_tile(const Tile *tile, int rows, int vectors, bool pairs) {
    Floats sums[TILE_ROWS][TILE_VECTORS] = {0};
    const Matrix a = tile->a, b = tile->b;
    const float *a_column = a.data, *b_row = b.data;
    for (long left = tile->depth; left; left--, a_column += a.col_stride, b_row += b.row_stride) {
        Floats from_b[TILE_VECTORS];
        UNROLLED for (int j = 0; j < vectors; j++) from_b[j] = load(b_row + j * LANES);
        UNROLLED for (int i = 0; i < rows; i++) {
            Floats from_a = broadcast(a_column + i * a.row_stride);
            UNROLLED for (int j = 0; j < vectors; j++) {
                sums[i][j] = pairs ? multiply_add_pairs(from_a, from_b[j], sums[i][j])
                                   : multiply_add(from_a, from_b[j], sums[i][j]);
            }
        }
    }
    const Tile t = *tile;
    UNROLLED for (int j = 0; j < vectors; j++) {
        long n = j + 1 < vectors ? LANES : t.cols - j * LANES;
        UNROLLED for (int i = 0; i < rows; i++) {
            Floats addend = load_some(t.addend.data + i * t.addend.row_stride + j * LANES, n);
            store_some(t.out + i * t.stride + j * LANES,
                       multiply_add(sums[i][j], splat(t.scale), addend), n);
        }
    }
}

// A function for each size of tile, so that an edge costs only the arithmetic that it needs.
#define EACH_HEIGHT(f, vectors) \
    f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if LANES == 16
#define EACH_SIZE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)
#else
#define EACH_SIZE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2)
#endif

#define TILE_FUNCTIONS(rows, vectors)                         \
    static void floats_##rows##_##vectors(const Tile *tile) { \
        sum_tile(tile, rows, vectors, false);                 \
    }                                                         \
    static void pairs_##rows##_##vectors(const Tile *tile) {  \
        sum_tile(tile, rows, vectors, true);                  \
    }
EACH_SIZE(TILE_FUNCTIONS)

#define TILE_ENTRY(rows, vectors) {floats_##rows##_##vectors, pairs_##rows##_##vectors},
static void (*const TILES[][2])(const Tile *) = {EACH_SIZE(TILE_ENTRY)};

// With `pairs`, each element of a and b holds two bfloat16 that are neighbours along the depth.
INLINE void compute_tile(const Tile *tile, long rows, bool pairs) {
    TILES[(tile->cols - 1) / LANES * TILE_ROWS + rows - 1][pairs](tile);
}
