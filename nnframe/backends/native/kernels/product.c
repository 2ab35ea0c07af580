// A matrix product (GEMM) is cut into blocks that fit the cache, and shared among the threads.
//
// A task multiplies a band of a's rows by a block of b's columns, one panel after another. A
// thread's next task usually has the same band and the next block.
#include "../scratch.h"
#include "one_row.h"
#include "pack.h"
#include "sparse.h"

enum {
    MAX_BAND = 1 << 18,          // A band has at most this many floats. Each packs b again.
    SMALL_MATRIX = 1 << 13,      // This many floats stay in the L1 cache in any layout.
    MIN_PARALLEL_WORK = 1 << 19, // Fewer multiply-adds run on one thread.
};

typedef struct {
    Call *call;
    Product p;
    long band_rows, blocks, lines; // The blocks divide the cache lines of a row of b.
    bool packs_a, packs_b, exceeds_l2;
    long *last_band; // This holds the first row of each thread's last band.
} Plan;

// Tiles read a band or a block as panels that are `step` apart.
typedef struct {
    Matrix first;
    long step;
} Panels;

static Panels panels_of_a(const Plan *plan, Block a, bool new_band) {
    if (!plan->packs_a) return (Panels){a.m, TILE_ROWS * a.m.row_stride};
    float *packed = scratch(plan->call, PACKED_A, plan->band_rows * a.cols);
    if (a.m.col_stride == 1) {
        if (packed && new_band) pair_rows(a.m, a.rows, a.cols, packed);
        return (Panels){row_major(packed, a.cols), TILE_ROWS * a.cols};
    }
    if (packed && new_band) {
        pack_a(a.m, a.rows, a.cols, packed);
        if (plan->call->bfloat16) pair_panels(packed, a.rows, TILE_ROWS, a.cols);
    }
    return (Panels){transposed(row_major(packed, TILE_ROWS)), TILE_ROWS * a.cols};
}

static Panels panels_of_b(const Plan *plan, Block b) {
    if (!plan->packs_b && b.cols % LANES == 0) return (Panels){b.m, TILE_COLS};
    float *packed = scratch(plan->call, PACKED_B, b.rows * round_up(b.cols, TILE_COLS));
    if (packed) {
        pack_b(b.m, b.rows, b.cols, packed);
        if (plan->call->bfloat16) pair_panels(packed, b.cols, TILE_COLS, b.rows);
    }
    return (Panels){row_major(packed, TILE_COLS), TILE_COLS * b.rows};
}

INLINE long first_column(const Plan *plan, long block) {
    return min(block * plan->lines / plan->blocks * LINE, plan->p.n);
}

INLINE Block block_of_b(const Plan *plan, long block) {
    long col = first_column(plan, block);
    return (Block){submatrix(plan->p.b, 0, col), plan->p.k, first_column(plan, block + 1) - col};
}

// The activation runs while the sums are still in the cache.
INLINE void multiply_panel(const Plan *plan, Matrix a, Panels b, long row, long rows, long col,
                           long cols, PrefetchQueue *prefetch) {
    static const float ZEROS[TILE_COLS];
    const Product *p = &plan->p;
    bool pairs = plan->call->bfloat16;
    float *y = p->y + row * p->stride + col, *z = p->z ? p->z + row * p->stride + col : y;
    Matrix addend = p->addend.data ? submatrix(p->addend, row, col) : (Matrix){ZEROS, 0, 0};
    long depth = pairs ? (p->k + 1) / 2 : p->k;
    Tile tile = {TILE_COLS, depth, a, b.first, addend, p->scale, z, p->stride, prefetch};
    long whole = rows == TILE_ROWS && !pairs ? cols / TILE_COLS : 0;
    if (whole) compute_strip(&tile, whole, b.step);
    for (long j = whole * TILE_COLS; j < cols; j += TILE_COLS) {
        tile.cols = min(TILE_COLS, cols - j);
        tile.b.data = b.first.data + j / TILE_COLS * b.step;
        tile.addend = submatrix(addend, 0, j);
        tile.out = z + j;
        compute_tile(&tile, rows, pairs);
    }
    if (p->activation || p->z) activate_block(p->activation, z, y, rows, cols, p->stride);
}

static void multiply_block(const Plan *plan, long top, long block, int thread) {
    const Product *p = &plan->p;
    bool new_band = plan->last_band[thread] != top;
    plan->last_band[thread] = top;
    Block band = {submatrix(p->a, top, 0), min(plan->band_rows, p->m - top), p->k};
    Block columns = block_of_b(plan, block);
    Block next = as_stored(block_of_b(plan, (block + 1) % plan->blocks));
    Panels a = panels_of_a(plan, band, new_band), b = panels_of_b(plan, columns);
    if (!a.first.data || !b.first.data) return;

    long col = first_column(plan, block), end = top + band.rows;
    Block out = {submatrix(row_major(p->z ? p->z : p->y, p->stride), top, col), band.rows,
                 columns.cols};
    long next_rows = plan->blocks > 1 ? ceil_div(next.rows * TILE_ROWS, band.rows) : 0;
    bool fetches_a = new_band && !plan->packs_a && band.m.col_stride == 1;
    for (long row = top, rows; row < end; row += rows) {
        // A panel of one or two rows takes as long as one of four, so the last two are evened out.
        rows = !plan->packs_a && end - row > TILE_ROWS && end - row <= 8
                   ? 4
                   : min(TILE_ROWS, end - row);
        PrefetchQueue prefetch;
        start_queue(&prefetch, MAX_RUNS / 2); // More would slow a product of few rows.
        if (plan->exceeds_l2) {
            queue_prefetch(&prefetch, &out, rows);
            queue_prefetch(&prefetch, &next, next_rows);
            if (fetches_a)
                queue_prefetch(&prefetch,
                               &(Block){submatrix(a.first, rows, 0), end - row - rows, p->k}, rows);
        }
        multiply_panel(plan, a.first, b, row, rows, col, columns.cols, &prefetch);
        a.first.data += plan->packs_a ? a.step : rows * a.first.row_stride;
    }
}

static void multiply_blocks(const void *job, Span span) {
    const Plan *plan = job;
    for (long i = span.begin; i < span.end; i++)
        multiply_block(plan, i / plan->blocks * plan->band_rows, i % plan->blocks, span.thread);
}

static void partition(Plan *plan, long threads) {
    const Product *p = &plan->p;
    plan->lines = ceil_div(p->n, LINE);
    // With little depth the time goes into writing, which is faster along whole rows.
    long block_floats = plan->exceeds_l2 ? L2_BLOCK : SMALL_MATRIX;
    plan->blocks = ceil_div(p->n, RUN * max(1, block_floats / RUN / max(p->k, 1)));
    long bands = ceil_div(p->m * max(p->k, 1), MAX_BAND);
    if (threads > 1) {
        // Every thread reads all of the factor that is not cut, so the larger one is cut.
        bool by_rows = p->m >= p->n || p->k * p->n <= 2 * SMALL_MATRIX;
        long down = by_rows ? min(threads, ceil_div(p->m, 4 * TILE_ROWS))
                            : ceil_div(threads, ceil_div(plan->lines, 3));
        bands = round_up(bands, down);
        plan->blocks = min(round_up(plan->blocks, ceil_div(threads, down)), plan->lines);
    }
    plan->band_rows = round_up(ceil_div(p->m, bands), plan->packs_a ? TILE_ROWS : 2);
}

static void multiply_tiles(Call *call, const Product *p) {
    long last_band[MAX_THREADS];
    Plan plan = {call, *p, .last_band = last_band};
    bool large = max(p->m, TILE_ROWS) * round_up(p->n, LANES) * p->k >= MIN_PARALLEL_WORK;
    plan.exceeds_l2 = (p->m + p->n) * p->k + p->m * p->n > L2_FLOATS;
    // At such a stride, the columns of a panel of a would evict each other from the L1 cache.
    bool conflicts = p->a.col_stride % 256 == 0 && p->m * p->k > SMALL_MATRIX;
    plan.packs_a =
        call->bfloat16 || (p->a.col_stride != 1 && p->n > RUN && (plan.exceeds_l2 || conflicts));
    plan.packs_b = call->bfloat16 || p->b.col_stride != 1 ||
                   (p->m > TILE_ROWS && p->k * p->b.row_stride > SMALL_MATRIX);
    long threads = large ? available_threads(call) : 1;
    for (long i = 0; i < threads; i++) last_band[i] = -1;
    partition(&plan, threads);
    long tasks = ceil_div(p->m, plan.band_rows) * plan.blocks;
    parallel(call, multiply_blocks, &plan, tasks, threads > 1 ? 1 : tasks);
}

static void multiply_shallow(Call *call, const Product *p) {
    if (p->m == 1 && p->a.col_stride == 1 && !call->bfloat16)
        multiply_row(call, p);
    else if (call->bfloat16 || p->m * p->n * p->k < MIN_PARALLEL_WORK || !multiply_sparse(call, p))
        multiply_tiles(call, p);
}

static void multiply(Call *call, const Product *product) {
    if (!product->m || !product->n) return;
    Product rest = *product;
    // A column-major a is packed, and the copy should stay in the L2 cache beside that of b.
    long depth = rest.a.col_stride == 1 ? MAX_DEPTH : L2_FLOATS / 512;
    while (rest.k > depth) {
        Product part = rest;
        part.k = first_cut(rest.k, depth);
        part.activation = LINEAR;
        part.z = NULL;
        multiply_shallow(call, &part);
        rest.k -= part.k;
        rest.a = submatrix(rest.a, 0, part.k);
        rest.b = submatrix(rest.b, part.k, 0);
        rest.addend = row_major(rest.y, rest.stride);
    }
    multiply_shallow(call, &rest);
}
