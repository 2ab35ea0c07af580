// This product skips the zeros of a factor, such as those that ReLU and max pooling leave.
//
// A zero adds nothing to a sum, and the other terms come in a tile's order, so the result is a
// tile's. A task takes a band of a's rows and a panel of b's columns. It goes down the panel in
// slabs that fit the L1 cache, and a mask for each row of a says which rows of the slab it needs.
#pragma once

#include "../scratch.h"
#include "pack.h"

enum {
    SLAB_VECTORS = 8, // This many sums hide the latency of a multiply-add.
    SLAB_COLS = SLAB_VECTORS * LANES,
    SLAB_ROWS = LANES == 16 ? 48 : 64,
    MIN_SPARSE_SIDE = 32,
    MAX_SPARSE_BAND = 256,
};

typedef struct {
    Floats vectors[SLAB_VECTORS];
} SlabRow;

// The rows of a, as far as they meet one slab. The pieces for the next slab follow these.
typedef struct {
    float (*values)[SLAB_ROWS];
    uint64_t *masks;
    long rows;
} Pieces;

// This loads the rows of a square block of a matrix, with zeros beyond the matrix's edges.
INLINE void load_square(Floats square[LANES], Matrix m, long rows, long cols) {
    if (m.col_stride != 1) return load_columns(square, m.data, m.col_stride, cols, rows);
    UNROLLED for (int i = 0; i < LANES; i++) {
        square[i] = i < rows ? load_n(m.data + i * m.row_stride, cols) : splat(0);
    }
}

// This copies a block into rows of `width` floats. It may write zeros to LANES rows past the last.
INLINE void copy_block(Block block, float *out, long width) {
    const Matrix m = block.m;
    if (m.col_stride == 1 && block.cols >= width) {
        for (long i = 0; i < block.rows; i++) {
            UNROLLED for (long j = 0; j < width; j += LANES) {
                store(out + i * width + j, load(m.data + i * m.row_stride + j));
            }
        }
        return;
    }
    for (long j = 0, n; n = block.cols - j, j < width; j += LANES)
        for (long i = 0; i < block.rows; i += LANES) {
            Floats square[LANES] = {0};
            if (n > 0) load_square(square, submatrix(m, i, j), block.rows - i, n);
            UNROLLED for (int r = 0; r < LANES; r++) store(out + (i + r) * width + j, square[r]);
        }
}

static void cut_into_pieces(Matrix a, long depth, Pieces out) {
    for (long p = 0; p < depth; p += SLAB_ROWS, out.values += out.rows, out.masks += out.rows) {
        copy_block((Block){submatrix(a, 0, p), out.rows, depth - p}, *out.values, SLAB_ROWS);
        for (long i = 0; i < out.rows; i++) {
            uint64_t mask = 0;
            UNROLLED for (int j = 0; j < SLAB_ROWS; j += LANES) {
                mask |= (uint64_t)nonzero_lanes(load(out.values[i] + j)) << j;
            }
            out.masks[i] = mask;
        }
    }
}

// Zero times infinity or NaN is NaN. If the slab has either, this returns a mask of all its rows.
static uint64_t fill_slab(Block b, SlabRow *slab) {
    copy_block(b, (float *)slab, SLAB_COLS);
    Floats zeros[SLAB_VECTORS] = {0};
    for (long i = 0; i < b.rows; i++) {
        UNROLLED for (int j = 0; j < SLAB_VECTORS; j++) zeros[j] += 0 * slab[i].vectors[j];
    }
    UNROLLED for (int j = 1; j < SLAB_VECTORS; j++) zeros[0] += zeros[j];
    return nonzero_lanes(zeros[0]) ? UINT64_MAX >> (64 - b.rows) : 0;
}

// A Prefetcher walks over a block that is needed soon, in the order that it is stored.
typedef struct {
    Block rest;
    long col;
} Prefetcher;

INLINE void prefetch_run(Prefetcher *p) {
    if (p->rest.rows <= 0) return;
    UNROLLED for (int j = 0; j < RUN; j += LINE)
        __builtin_prefetch(p->rest.m.data + p->col + j, 0, 2);
    if ((p->col += RUN) < p->rest.cols) return;
    p->col = 0, p->rest.rows--, p->rest.m = submatrix(p->rest.m, 1, 0);
}

// This adds a @ slab to the sums, or starts them if it is the first.
// `needed` is the mask from `fill_slab`.
__attribute__((noinline)) static void add_slab(Pieces a, const SlabRow *slab, uint64_t needed,
                                               bool first, SlabRow *sums, Prefetcher soon[2]) {
    for (long i = 0; i < a.rows; i++, a.values++) {
        prefetch_run(&soon[i % 2]);
        SlabRow sum = {0};
        UNROLLED for (int j = 0; j < SLAB_VECTORS; j++) {
            if (!first) sum.vectors[j] = sums[i].vectors[j];
        }
        for (uint64_t mask = a.masks[i] | needed; mask; mask &= mask - 1) {
            unsigned long p = (unsigned)__builtin_ctzll(mask);
            Floats from_a = broadcast(*a.values + p);
            UNROLLED for (int j = 0; j < SLAB_VECTORS; j++) {
                sum.vectors[j] = multiply_add(from_a, slab[p].vectors[j], sum.vectors[j]);
            }
        }
        UNROLLED for (int j = 0; j < SLAB_VECTORS; j++) sums[i].vectors[j] = sum.vectors[j];
    }
}

// The sums belong at (row, col) of y.
static void write_sums(const Product p, Block sums, long row, long col) {
    float *y = p.y + row * p.stride + col, *z = p.z ? p.z + row * p.stride + col : y;
    for (long i = 0; i < sums.rows; i += LANES)
        for (long j = 0, n; (n = sums.cols - j) > 0; j += LANES) {
            Floats square[LANES];
            load_square(square, submatrix(sums.m, i, j), sums.rows - i, n);
            UNROLLED for (int r = 0; r < LANES; r++) {
                if (i + r >= sums.rows) break;
                Floats addend = {0};
                if (p.addend.data)
                    addend = load_n(submatrix(p.addend, row + i + r, col + j).data, n);
                store_n(z + (i + r) * p.stride + j, multiply_add(square[r], splat(p.scale), addend),
                        n);
            }
        }
    if (p.activation || p.z) activate_block(p.activation, z, y, sums.rows, sums.cols, p.stride);
}

typedef struct {
    Call *call;
    Product p;
    bool flipped; // The zeros were b's, so p has the factors of y's transpose.
    long band_rows, panels;
    long *last_band; // This holds the first row of each thread's last band.
} SparsePlan;

// Past the end of a panel comes the first slab of the next.
INLINE Block slab_of_b(const Product *p, long row, long col) {
    if (row >= p->k) row = 0, col = col + SLAB_COLS < p->n ? col + SLAB_COLS : 0;
    return (Block){submatrix(p->b, row, col), min(SLAB_ROWS, p->k - row),
                   min(SLAB_COLS, p->n - col)};
}

static void multiply_sparse_panel(const SparsePlan *plan, long top, long col, int thread) {
    const Product *p = &plan->p;
    long rows = min(plan->band_rows, p->m - top), cols = min(SLAB_COLS, p->n - col);
    long pieces = plan->band_rows * ceil_div(p->k, SLAB_ROWS) + LANES;
    Pieces a = {(void *)scratch(plan->call, PACKED_A, pieces * (SLAB_ROWS + 2)), .rows = rows};
    SlabRow *slab = (void *)scratch(plan->call, PACKED_B, (SLAB_ROWS + rows) * SLAB_COLS);
    if (!a.values || !slab) return;
    a.masks = (uint64_t *)(a.values + pieces);
    if (plan->last_band[thread] != top) cut_into_pieces(submatrix(p->a, top, 0), p->k, a);
    plan->last_band[thread] = top;

    Matrix y = row_major(p->z ? p->z : p->y, p->stride);
    Block out = {submatrix(plan->flipped ? transposed(y) : y, top, col), rows, cols};
    Prefetcher soon[2] = {{.rest = as_stored(out)}};
    SlabRow *sums = slab + SLAB_ROWS;
    for (long at = 0; at < p->k; at += SLAB_ROWS, a.values += rows, a.masks += rows) {
        soon[1] = (Prefetcher){.rest = as_stored(slab_of_b(p, at + SLAB_ROWS, col))};
        add_slab(a, slab, fill_slab(slab_of_b(p, at, col), slab), !at, sums, soon);
    }
    Matrix result = row_major((float *)sums, SLAB_COLS);
    if (plan->flipped)
        write_sums(*p, (Block){transposed(result), cols, rows}, col, top);
    else
        write_sums(*p, (Block){result, rows, cols}, top, col);
}

static void multiply_sparse_panels(const void *job, Span span) {
    const SparsePlan *plan = job;
    for (long i = span.begin; i < span.end; i++)
        multiply_sparse_panel(plan, i / plan->panels * plan->band_rows,
                              i % plan->panels * SLAB_COLS, span.thread);
}

// This estimates the share of a block that is not zero. Most blocks have no zeros, and show it
// soon.
static float density(Block block) {
    enum { SAMPLES = 61, FIRST_SAMPLES = 6 };
    long nonzero = 0;
    for (long i = 0; i < SAMPLES; i++) {
        if (i == FIRST_SAMPLES && nonzero == i * LANES) return 1;
        long row = i * 23 % SAMPLES * block.rows / SAMPLES,
             col = i * (block.cols - LANES) / SAMPLES;
        nonzero += __builtin_popcount(nonzero_lanes(load(submatrix(block.m, row, col).data)));
    }
    return (float)nonzero / (SAMPLES * LANES);
}

// This estimates the time of a product that skips a's zeros, where tiles take 1. The figures were
// measured with AVX2. For other vectors they leave a wide margin.
static float time_to_skip(const Product *p) {
    if (min(p->m, min(p->n, p->k)) < MIN_SPARSE_SIDE) return INFINITY;
    float overhead = (LANES == 8 ? 0.18f : 0.46f) + 8.0f / min(p->n, p->k);
    float time = overhead + 1.15f * density(as_stored((Block){p->a, p->m, p->k}));
    return time * round_up(p->n, SLAB_COLS) / p->n;
}

// This returns false, and does nothing, unless it would be faster than tiles.
static bool multiply_sparse(Call *call, const Product *p) {
    Product flip = *p;
    flip.m = p->n, flip.n = p->m, flip.a = transposed(p->b), flip.b = transposed(p->a);
    // Only in the gradient of weights, where a is column-major, is b likely to have zeros.
    float time = time_to_skip(p),
          flipped_time = p->a.col_stride != 1 ? time_to_skip(&flip) : INFINITY;
    if (time >= 1 && flipped_time >= 1) return false;

    long last_band[MAX_THREADS], threads = available_threads(call);
    for (long i = 0; i < threads; i++) last_band[i] = -1;
    bool flipped = flipped_time < time;
    SparsePlan plan = {call, flipped ? flip : *p, flipped, .last_band = last_band};
    long rows = plan.p.m, bands = ceil_div(rows, MAX_SPARSE_BAND);
    plan.panels = ceil_div(plan.p.n, SLAB_COLS);
    bands = round_up(bands, rows >= plan.p.n ? threads : ceil_div(threads, plan.panels));
    plan.band_rows = max(MIN_SPARSE_SIDE, round_up(ceil_div(rows, bands), LINE));
    long tasks = ceil_div(rows, plan.band_rows) * plan.panels;
    parallel(call, multiply_sparse_panels, &plan, tasks, threads > 1 ? 1 : tasks);
    return true;
}
