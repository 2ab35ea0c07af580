// A product with one row takes as long as reading the weights. These kernels copy them as bfloat16,
// in the order in which they are read, and multiply by that copy. The bits are those of a tile.
#include "../scratch.h"
#include "pack.h"

// A panel has twice PAIRS columns. Its floats hold one of the first half above one of the second.
enum { PAIRS = 32, PANEL = 2 * PAIRS, PREFETCH_AHEAD = 256 };

static bool is_narrow(Array pairs, long depth, long cols) {
    return pairs.ndim == 3 && pairs.shape[0] == ceil_div(cols, PANEL) && pairs.shape[1] == depth &&
           pairs.cols == PAIRS;
}

typedef struct {
    Array w;
    int64_t transposed;
    Array pairs;
} Narrow;

typedef struct {
    Matrix b;
    long depth, cols;
    float *pairs;
    atomic_bool *rounded;
} NarrowJob;

// This loads a square block, with zeros beyond the matrix's edges.
INLINE void load_block(Floats rows[LANES], const NarrowJob *job, long row, long col) {
    long height = job->depth - row, width = max(job->cols - col, 0);
    const float *first = submatrix(job->b, row, width ? col : 0).data;
    if (job->b.col_stride != 1) return load_columns(rows, first, job->b.col_stride, width, height);
    UNROLLED for (int i = 0; i < LANES; i++) {
        rows[i] = i < height ? load_n(first + i * job->b.row_stride, width) : splat(0);
    }
}

// An item is LANES rows of a panel. Items follow each other as the weights do in memory.
static void narrow_span(const void *arguments, Span span) {
    const NarrowJob job = *(const NarrowJob *)arguments;
    long panels = ceil_div(job.cols, PANEL), blocks = ceil_div(job.depth, LANES);
    Bits low_bits = {0};
    for (long item = span.begin; item < span.end; item++) {
        long panel = job.b.col_stride == 1 ? item % panels : item / blocks;
        long row = (job.b.col_stride == 1 ? item / panels : item % blocks) * LANES;
        for (long j = 0; j < PAIRS; j += LANES) {
            Floats first[LANES], second[LANES];
            load_block(first, &job, row, panel * PANEL + j);
            load_block(second, &job, row, panel * PANEL + PAIRS + j);
            for (long i = 0; i < min(LANES, job.depth - row); i++) {
                low_bits |= ((Bits)first[i] | (Bits)second[i]) << 16;
                store(job.pairs + (panel * job.depth + row + i) * PAIRS + j,
                      pair_up(first[i], second[i]));
            }
        }
    }
    for (int i = 0; i < LANES; i++)
        if (low_bits[i]) *job.rounded = true;
}

static Error narrow(Call *call, Narrow op) {
    atomic_bool rounded = false;
    Matrix w = row_major(op.w.data, op.w.cols);
    NarrowJob job = op.transposed
                        ? (NarrowJob){transposed(w), op.w.cols, op.w.rows, op.pairs.data, &rounded}
                        : (NarrowJob){w, op.w.rows, op.w.cols, op.pairs.data, &rounded};
    REQUIRE(op.w.ndim == 2 && is_narrow(op.pairs, job.depth, job.cols) && disjoint(op.w, op.pairs));
    long items = ceil_div(job.cols, PANEL) * ceil_div(job.depth, LANES);
    parallel(call, narrow_span, &job, items, 256);
    call->result = !rounded || call->bfloat16;
    return NULL;
}

typedef struct {
    Array x, pairs, b;
    int64_t activation;
    double scale;
    Array y;
} NarrowDense;

// The sums start again wherever `multiply` would cut the depth.
static void narrow_dense_span(const void *job, Span span) {
    const NarrowDense op = *(const NarrowDense *)job;
    for (long panel = span.begin; panel < span.end; panel++) {
        const float *pairs = op.pairs.data + panel * op.x.cols * PAIRS, *x = op.x.data;
        long cols = min(PANEL, op.y.cols - panel * PANEL);
        float z[PANEL] = {0};
        if (!is_none(op.b)) memcpy(z, op.b.data + panel * PANEL, cols * sizeof *z);
        for (long left = op.x.cols, depth; left > 0; left -= depth) {
            Floats sums[PANEL / LANES] = {0};
            depth = first_cut(left, MAX_DEPTH);
            for (long p = 0; p < depth; p++, x++, pairs += PAIRS) {
                Floats factor = broadcast(x);
                UNROLLED for (int j = 0; j < PAIRS; j += LINE)
                    __builtin_prefetch(pairs + PREFETCH_AHEAD + j, 0, LANES == 16 ? 2 : 0);
                UNROLLED for (int j = 0; j < PAIRS / LANES; j++) {
                    Bits both = (Bits)load(pairs + j * LANES);
                    Floats *second = sums + PAIRS / LANES + j;
                    sums[j] = multiply_add(factor, (Floats)(both & 0xFFFF0000), sums[j]);
                    *second = multiply_add(factor, (Floats)(both << 16), *second);
                }
            }
            UNROLLED for (int j = 0; j < PANEL; j += LANES) {
                store(z + j, multiply_add(sums[j / LANES], splat(op.scale), load(z + j)));
            }
        }
        activate_block(op.activation, z, op.y.data + panel * PANEL, 1, cols, 0);
    }
}

static Error narrow_dense(Call *call, NarrowDense op) {
    long depth = op.x.cols;
    REQUIRE(op.x.rows == 1 && op.y.rows == 1 && is_narrow(op.pairs, depth, op.y.cols));
    REQUIRE(is_none(op.b) || is_vector(op.b, op.y.cols));
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS && disjoint(op.x, op.y));
    if (call->bfloat16) {
        float *x = scratch(call, PACKED_A, round_up(depth, LANES));
        if (!x) return NULL;
        for (long p = 0; p < depth; p += LANES)
            store(x + p, (Floats)to_bfloat16(load_n(op.x.data + p, depth - p)));
        op.x.data = x;
    }
    parallel(call, narrow_dense_span, &op, op.pairs.shape[0], grain_for(4 * depth));
    return NULL;
}
