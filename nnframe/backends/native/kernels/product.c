// Cuts a product into blocks that fit the cache, and shares them among the threads.
#include "../scratch.h"
#include "pack.h"

enum {
    BLOCK_COLS = 64,
    MAX_DEPTH = 1024,
    MAX_BLOCK_OF_A = 1 << 17, // In floats. It stays in the L2 cache, beside a block of b.
    SMALL_MATRIX = 1 << 13,   // In floats. It stays in the L1 cache, however it is laid out.
    WORTH_SHARING = 1 << 19,  // In multiply-adds.
};

typedef struct {
    Call *call;
    Product p;
    long block_rows, blocks_across;
    bool packs_a, packs_b;
    long *packed_row; // For each thread, the first row of the block of a that it holds.
} Plan;

static const float ZEROS[BLOCK_COLS];

// The first strip of the block of a; each next one starts `*step` further on.
static Matrix block_of_a(const Plan *plan, long row, long rows, int thread, long *step) {
    Matrix a = from(plan->p.a, row, 0);
    long depth = plan->p.k;
    *step = TILE_ROWS * (plan->packs_a ? depth : a.row_stride);
    if (!plan->packs_a) return a;
    float *packed = scratch(plan->call, PACKED_A, plan->block_rows * depth);
    if (packed && plan->packed_row[thread] != row) {
        plan->packed_row[thread] = row;
        if (a.col_stride == 1) {
            pair_rows(a, rows, depth, packed);
        } else {
            pack_a(a, rows, depth, packed);
            if (plan->call->bfloat16) pair_strips(packed, rows, TILE_ROWS, depth);
        }
    }
    return a.col_stride == 1 ? row_major(packed, depth) : transposed(row_major(packed, TILE_ROWS));
}

static Matrix block_of_b(const Plan *plan, long col, long cols, long *step) {
    Matrix b = from(plan->p.b, 0, col);
    long depth = plan->p.k;
    *step = TILE_COLS;
    if (!plan->packs_b && cols % LANES == 0) return b;
    *step = TILE_COLS * depth;
    float *packed = scratch(plan->call, PACKED_B, BLOCK_COLS * depth);
    if (packed) {
        pack_b(b, depth, cols, packed);
        if (plan->call->bfloat16) pair_strips(packed, cols, TILE_COLS, depth);
    }
    return row_major(packed, TILE_COLS);
}

static void multiply_block(const Plan *plan, long row, long col, int thread) {
    const Product *p = &plan->p;
    long end = least(row + plan->block_rows, p->m), cols = least(BLOCK_COLS, p->n - col);
    long a_step, b_step;
    bool pairs = plan->call->bfloat16;
    Tile tile = {
        .depth = pairs ? divide_up(p->k, 2) : p->k, .scale = p->scale, .stride = p->stride};
    tile.a = block_of_a(plan, row, end - row, thread, &a_step);
    Matrix b = block_of_b(plan, col, cols, &b_step);
    if (!tile.a.data || !b.data) return;
    for (; row < end; row += TILE_ROWS, tile.a.data += a_step) {
        long rows = least(TILE_ROWS, end - row), offset = row * p->stride + col;
        float *z = (p->z ? p->z : p->y) + offset;
        tile.b = b;
        for (long j = 0; j < cols; j += TILE_COLS, tile.b.data += b_step) {
            tile.cols = least(TILE_COLS, cols - j);
            tile.addend = p->addend.data ? from(p->addend, row, col + j) : row_major(ZEROS, 0);
            tile.out = z + j;
            compute_tile(&tile, rows, pairs);
        }
        if (p->activation || p->z)
            activate_block(p->activation, z, p->y + offset, rows, cols, p->stride);
    }
}

static void multiply_blocks(const void *job, Span span) {
    const Plan *plan = job;
    for (long i = span.begin; i < span.end; i++)
        multiply_block(plan, i / plan->blocks_across * plan->block_rows,
                       i % plan->blocks_across * BLOCK_COLS, span.thread);
}

static void multiply_shallow(Call *call, const Product *p) {
    long packed_row[MAX_THREADS];
    Plan plan = {call, *p, .blocks_across = divide_up(p->n, BLOCK_COLS), .packed_row = packed_row};
    long threads = p->m * round_up(p->n, LANES) * p->k < WORTH_SHARING ? 1 : call->threads;
    for (long i = 0; i < threads; i++) packed_row[i] = -1;

    long down = divide_up(p->m * most(p->k, 1), MAX_BLOCK_OF_A);
    if (p->n % (BLOCK_COLS * threads) || down > 1) down = round_up(down, threads);
    plan.block_rows = round_up(divide_up(p->m, down), TILE_ROWS);
    plan.packs_a = call->bfloat16 ||
                   (p->a.col_stride != 1 && plan.blocks_across > 1 && p->m * p->k > SMALL_MATRIX);
    plan.packs_b = call->bfloat16 || p->b.col_stride != 1 ||
                   (p->m > TILE_ROWS && p->k * p->b.row_stride > SMALL_MATRIX);
    long blocks = divide_up(p->m, plan.block_rows) * plan.blocks_across;
    parallel(call, multiply_blocks, &plan, blocks, threads > 1 ? 1 : blocks);
}

static void multiply(Call *call, const Product *product) {
    if (!product->m || !product->n) return;
    Product rest = *product;
    while (rest.k > MAX_DEPTH) {
        Product part = rest;
        part.k = divide_up(rest.k, divide_up(rest.k, MAX_DEPTH));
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
