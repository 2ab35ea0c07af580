// Cuts a product into pieces that fit the cache, and shares them among the threads.
//
// A task multiplies a band of a's rows by a block of b's columns, one strip of tiles after another.
// A thread's next task usually has the same band and the next block.
#include "../scratch.h"
#include "one_row.h"
#include "pack.h"

enum {
    MAX_DEPTH = 1024,   // A deeper product is a sum of shallower ones.
    MAX_BAND = 1 << 18, // In floats. Each band packs b again.
    FAR = 1 << 19, // In floats. Factors and a result that come to more lie beyond the L2 cache.
    SMALL_MATRIX = 1 << 13,  // In floats. It stays in the L1 cache, however it is laid out.
    WORTH_SHARING = 1 << 19, // In multiply-adds.
};

typedef struct {
    Call *call;
    Product p;
    long band_rows, blocks, lines; // The blocks share out the cache lines of a row of b.
    bool packs_a, packs_b, far;
    long *last_band; // For each thread, the first row of the band that it had last.
} Plan;

typedef struct {
    Matrix m;
    long rows, cols;
} Part;

// A band or a block as tiles read it: its first strip, and the distance from each to the next.
typedef struct {
    Matrix first;
    long step;
} Strips;

static Strips strips_of_a(const Plan *plan, Part a, bool fresh) {
    if (!plan->packs_a) return (Strips){a.m, TILE_ROWS * a.m.row_stride};
    float *packed = scratch(plan->call, PACKED_A, plan->band_rows * a.cols);
    if (a.m.col_stride == 1) {
        if (packed && fresh) pair_rows(a.m, a.rows, a.cols, packed);
        return (Strips){row_major(packed, a.cols), TILE_ROWS * a.cols};
    }
    if (packed && fresh) {
        pack_a(a.m, a.rows, a.cols, packed);
        if (plan->call->bfloat16) pair_strips(packed, a.rows, TILE_ROWS, a.cols);
    }
    return (Strips){transposed(row_major(packed, TILE_ROWS)), TILE_ROWS * a.cols};
}

static Strips strips_of_b(const Plan *plan, Part b) {
    if (!plan->packs_b && b.cols % LANES == 0) return (Strips){b.m, TILE_COLS};
    float *packed = scratch(plan->call, PACKED_B, b.rows * round_up(b.cols, TILE_COLS));
    if (packed) {
        pack_b(b.m, b.rows, b.cols, packed);
        if (plan->call->bfloat16) pair_strips(packed, b.cols, TILE_COLS, b.rows);
    }
    return (Strips){row_major(packed, TILE_COLS), TILE_COLS * b.rows};
}

INLINE long first_column(const Plan *plan, long block) {
    return least(block * plan->lines / plan->blocks * LINE, plan->p.n);
}

INLINE Part block_of_b(const Plan *plan, long block) {
    long col = first_column(plan, block);
    return (Part){from(plan->p.b, 0, col), plan->p.k, first_column(plan, block + 1) - col};
}

// Asks for the first rows of a row-major part, and leaves the part with the others.
INLINE void wish_for(Ahead *ahead, Part *part, long rows) {
    for (; rows > 0 && part->rows > 0; rows--, part->rows--, part->m = from(part->m, 1, 0))
        for (long j = 0; j < part->cols && ahead->count < MAX_RUNS; j += RUN)
            ahead->runs[ahead->count++] = part->m.data + j;
}

// One strip of a times a block of b, with the activation while the sums are still in the cache.
INLINE void multiply_strip(const Plan *plan, Matrix a, Strips b, long row, long rows, long col,
                           long cols, Ahead *ahead) {
    static const float ZEROS[TILE_COLS];
    const Product *p = &plan->p;
    bool pairs = plan->call->bfloat16;
    float *y = p->y + row * p->stride + col, *z = p->z ? p->z + row * p->stride + col : y;
    Tile tile = {.depth = pairs ? (p->k + 1) / 2 : p->k,
                 a,
                 b.first,
                 .scale = p->scale,
                 .stride = p->stride,
                 ahead};
    for (long j = 0; j < cols; j += TILE_COLS, tile.b.data += b.step) {
        tile.cols = least(TILE_COLS, cols - j);
        tile.addend = p->addend.data ? from(p->addend, row, col + j) : row_major(ZEROS, 0);
        tile.out = z + j;
        compute_tile(&tile, rows, pairs);
    }
    if (p->activation || p->z) activate_block(p->activation, z, y, rows, cols, p->stride);
}

static void multiply_block(const Plan *plan, long top, long block, int thread) {
    const Product *p = &plan->p;
    bool fresh = plan->last_band[thread] != top;
    plan->last_band[thread] = top;
    Part band = {from(p->a, top, 0), least(plan->band_rows, p->m - top), p->k};
    Part columns = block_of_b(plan, block), next = block_of_b(plan, (block + 1) % plan->blocks);
    Strips a = strips_of_a(plan, band, fresh), b = strips_of_b(plan, columns);
    if (!a.first.data || !b.first.data) return;

    long col = first_column(plan, block), end = top + band.rows;
    Part out = {from(row_major(p->z ? p->z : p->y, p->stride), top, col), band.rows, columns.cols};
    if (next.m.col_stride != 1) next = (Part){transposed(next.m), next.cols, next.rows};
    long share_of_next = plan->blocks > 1 ? divide_up(next.rows * TILE_ROWS, band.rows) : 0;
    bool fetches_a = fresh && !plan->packs_a && band.m.col_stride == 1;
    for (long row = top, rows; row < end; row += rows) {
        // A strip of one or two rows takes as long as one of four, so the last two are evened out.
        rows = !plan->packs_a && end - row > TILE_ROWS && end - row <= 8
                   ? 4
                   : least(TILE_ROWS, end - row);
        Ahead ahead;
        ahead.count = ahead.lines_fetched = 0;
        if (plan->far) {
            wish_for(&ahead, &out, rows);
            wish_for(&ahead, &next, share_of_next);
            if (fetches_a)
                wish_for(&ahead, &(Part){from(a.first, rows, 0), end - row - rows, p->k}, rows);
        }
        multiply_strip(plan, a.first, b, row, rows, col, columns.cols, &ahead);
        a.first.data += plan->packs_a ? a.step : rows * a.first.row_stride;
    }
}

static void multiply_blocks(const void *job, Span span) {
    const Plan *plan = job;
    for (long i = span.begin; i < span.end; i++)
        multiply_block(plan, i / plan->blocks * plan->band_rows, i % plan->blocks, span.thread);
}

static void divide_among(Plan *plan, long threads) {
    const Product *p = &plan->p;
    plan->lines = divide_up(p->n, LINE);
    // With little depth the time goes into writing, which is faster along whole rows.
    long room = plan->far ? MAX_DEPTH * RUN : SMALL_MATRIX; // For a block.
    plan->blocks = divide_up(p->n, RUN * most(1, room / RUN / most(p->k, 1)));
    long bands = divide_up(p->m * most(p->k, 1), MAX_BAND);
    if (threads > 1) {
        // Every thread reads all of the factor that is not cut, so the larger one is cut.
        bool by_rows = p->m >= p->n || p->k * p->n <= 2 * SMALL_MATRIX;
        long down = by_rows ? least(threads, divide_up(p->m, 4 * TILE_ROWS))
                            : divide_up(threads, divide_up(plan->lines, 3));
        bands = round_up(bands, down);
        plan->blocks = least(round_up(plan->blocks, divide_up(threads, down)), plan->lines);
    }
    plan->band_rows = round_up(divide_up(p->m, bands), plan->packs_a ? TILE_ROWS : 2);
}

static void multiply_tiles(Call *call, const Product *p) {
    long last_band[MAX_THREADS];
    Plan plan = {call, *p, .last_band = last_band};
    bool large = most(p->m, TILE_ROWS) * round_up(p->n, LANES) * p->k >= WORTH_SHARING;
    plan.far = (p->m + p->n) * p->k + p->m * p->n > FAR;
    // At such a stride, the columns of a strip of a would evict each other from the L1 cache.
    bool clashes = p->a.col_stride % 256 == 0 && p->m * p->k > SMALL_MATRIX;
    plan.packs_a = call->bfloat16 || (p->a.col_stride != 1 && p->n > RUN && (plan.far || clashes));
    plan.packs_b = call->bfloat16 || p->b.col_stride != 1 ||
                   (p->m > TILE_ROWS && p->k * p->b.row_stride > SMALL_MATRIX);
    long threads = large ? free_threads(call) : 1;
    for (long i = 0; i < threads; i++) last_band[i] = -1;
    divide_among(&plan, threads);
    long tasks = divide_up(p->m, plan.band_rows) * plan.blocks;
    parallel(call, multiply_blocks, &plan, tasks, threads > 1 ? 1 : tasks);
}

static void multiply_shallow(Call *call, const Product *p) {
    if (p->m == 1 && p->a.col_stride == 1 && p->b.col_stride == 1 && !call->bfloat16)
        multiply_row(call, p);
    else
        multiply_tiles(call, p);
}

static void multiply(Call *call, const Product *product) {
    if (!product->m || !product->n) return;
    Product rest = *product;
    while (rest.k > MAX_DEPTH) {
        Product part = rest;
        part.k = round_up(rest.k / divide_up(rest.k, MAX_DEPTH), LINE);
        part.activation = LINEAR;
        part.z = NULL;
        multiply_shallow(call, &part);
        rest.k -= part.k;
        rest.a = from(rest.a, 0, part.k);
        rest.b = from(rest.b, part.k, 0);
        rest.addend = row_major(rest.y, rest.stride);
    }
    multiply_shallow(call, &rest);
}
