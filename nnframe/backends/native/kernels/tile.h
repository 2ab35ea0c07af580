// The product's microkernel sums a tile of a few rows by a few vectors in registers.
#pragma once

#include "product.h"
#include "vector.h"

// The sums must fit in the registers, beside one row of b and an element of a.
enum { TILE_ROWS = 6, TILE_VECTORS = LANES == 16 ? 4 : 2, TILE_COLS = TILE_VECTORS * LANES };

// The queue holds memory that is needed soon, in runs of a few cache lines. Tiles prefetch a line
// every few steps: any faster, and their own loads would wait behind it.
enum { LINE = 16, RUN_LINES = 4, RUN = RUN_LINES * LINE, STEPS_PER_LINE = 4, MAX_RUNS = 128 };
typedef struct {
    long count, limit, lines_fetched;
    const float *runs[MAX_RUNS];
} PrefetchQueue;

INLINE void start_queue(PrefetchQueue *queue, long limit) {
    queue->count = queue->lines_fetched = 0, queue->limit = limit;
}

// A deeper product is a sum of shallower ones. `first_cut` is the depth of the first.
enum { MAX_DEPTH = 1024 };

INLINE long first_cut(long depth, long limit) {
    return depth <= limit ? depth : round_up(depth / ceil_div(depth, limit), LINE);
}

typedef struct {
    long cols, depth;
    Matrix a, b, addend; // The rows of b are padded to whole vectors.
    float scale;
    float *out;
    long stride;
    PrefetchQueue *prefetch;
} Tile;

INLINE void add_step(Floats sums[TILE_ROWS][TILE_VECTORS], Matrix *a, Matrix *b, int rows,
                     int vectors, bool pairs) {
    Floats from_b[TILE_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) from_b[j] = load(b->data + j * LANES);
    UNROLLED for (int i = 0; i < rows; i++) {
        Floats from_a = broadcast(a->data + i * a->row_stride);
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = pairs ? multiply_add_pairs(from_a, from_b[j], sums[i][j])
                               : accumulate(from_a, from_b[j], sums[i][j]);
        }
    }
    a->data += a->col_stride;
    b->data += b->row_stride;
}

INLINE void sum_tile(const Tile *tile, int rows, int vectors, bool pairs) {
    Floats sums[TILE_ROWS][TILE_VECTORS] = {0};
    Matrix a = tile->a, b = tile->b;
    PrefetchQueue *prefetch = tile->prefetch;
    unsigned long left = tile->depth, line = prefetch->lines_fetched,
                  lines = prefetch->count * RUN_LINES;
    for (; left >= STEPS_PER_LINE; left -= STEPS_PER_LINE) {
        if (line < lines) {
            __builtin_prefetch(prefetch->runs[line / RUN_LINES] + line % RUN_LINES * LINE, 0, 2);
            line++;
        }
        UNROLLED for (int i = 0; i < STEPS_PER_LINE; i++)
            add_step(sums, &a, &b, rows, vectors, pairs);
    }
    ROLLED for (; left; left--) add_step(sums, &a, &b, rows, vectors, pairs);
    prefetch->lines_fetched = line;

    Tile t = *tile;
    UNROLLED for (int i = 0; i < rows;
                  i++, t.out += t.stride, t.addend.data += t.addend.row_stride) {
        UNROLLED for (int j = 0; j < vectors; j++) {
            long n = j + 1 < vectors ? LANES : t.cols - j * LANES;
            Floats addend = load_n(t.addend.data + j * LANES, n);
            store_n(t.out + j * LANES, multiply_add(sums[i][j], splat(t.scale), addend), n);
        }
    }
}

// Each size of tile has its own function, so that an edge costs only the arithmetic that it needs.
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

// A strip is `count` whole tiles side by side, whose panels of b are `step` apart. Known strides
// and one set-up for all leave little to do but the arithmetic.
INLINE void sum_strip(Tile tile, long count, long step) {
    for (tile.cols = TILE_COLS; count > 0; count--) {
        sum_tile(&tile, TILE_ROWS, TILE_VECTORS, false);
        tile.b.data += step, tile.out += TILE_COLS;
        tile.addend.data += TILE_COLS * tile.addend.col_stride;
    }
}

INLINE void sum_strip_by_layout(Tile tile, long count, long step) {
    if (tile.a.col_stride == 1) {
        tile.a.col_stride = 1;
        sum_strip(tile, count, step);
    } else {
        tile.a.row_stride = 1;
        sum_strip(tile, count, step);
    }
}

__attribute__((noinline)) static void compute_strip(const Tile *first, long count, long step) {
    Tile tile = *first;
    if (tile.b.row_stride != TILE_COLS) return sum_strip_by_layout(tile, count, step);
    tile.b.row_stride = TILE_COLS;
    sum_strip_by_layout(tile, count, step);
}
