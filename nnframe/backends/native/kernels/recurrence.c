// The rows of a recurrent layer are independent, so a thread takes a block of them through all
// steps, and threads never wait for each other between steps.
#include "../scratch.h"
#include "cells.h"
#include "prepacked.h"

enum { MAX_BLOCK_OF_SEQUENCES = 64 };

// No sum crosses rows, so blocks may follow the number of threads, and the result stays the same.
// If the weights stay in the L2 cache, a block is as high as a tile, and its sums stay in the L1.
static long sequences_in_a_block(const Call *call, long rows, long weights) {
    bool cached = weights <= L2_FLOATS * 3 / 4 && !call->bfloat16;
    long blocks =
        round_up(ceil_div(rows, cached ? TILE_ROWS : MAX_BLOCK_OF_SEQUENCES), call->threads);
    return rows ? ceil_div(rows, blocks) : 1;
}

static bool is_sequence(Array a, Array real, long width) {
    return a.ndim == 3 && a.shape[0] == real.rows && a.shape[1] == real.cols && a.cols == width;
}

static Error check_recurrence(Array u, Array real, Array h_prev, Array kept, Array y, long cell) {
    long width = u.rows;
    REQUIRE(cell >= 0 && cell < CELLS && real.ndim == 2);
    REQUIRE(u.ndim == 2 && width > 0 && u.cols == GATES[cell] * width);
    REQUIRE(is_none(h_prev) == is_none(kept));
    REQUIRE(is_none(h_prev) || is_sequence(h_prev, real, width));
    REQUIRE(is_none(kept) || is_sequence(kept, real, KEPT[cell] * width));
    REQUIRE(y.ndim == 2 ? is_matrix(y, real.rows, width) : is_sequence(y, real, width));
    return NULL;
}

static void copy_floats(float *out, const float *in, long count) {
    memcpy(out, in, count * sizeof *out);
}

static void clear_floats(float *out, long count) {
    memset(out, 0, count * sizeof *out);
}

// This queues step t of a span of sequences, if there is such a step.
static void queue_step(PrefetchQueue *queue, Array a, Span span, long t) {
    long steps = a.shape[1], rows = span.end - span.begin;
    if (is_none(a) || t < 0 || t >= steps) return;
    Matrix step = row_major(a.data + (span.begin * steps + t) * a.cols, steps * a.cols);
    queue_prefetch(queue, &(Block){step, rows, a.cols}, rows);
}

typedef struct {
    Array x, w, b, u, ub, real;
    int64_t cell;
    Array h_prev, kept, y;
} Recur;

typedef struct {
    Call *call;
    Recur op;
    Prepacked w, u;
} RecurJob;

static void recur_span(const void *job, Span span) {
    const RecurJob *shared = job;
    const Recur op = shared->op;
    Call *call = shared->call;
    long rows = span.end - span.begin, steps = op.real.cols, nin = op.w.rows;
    long width = op.u.rows, gates = op.u.cols, kept_width = KEPT[op.cell] * width;
    float *h = scratch(call, KERNEL_SCRATCH, rows * 2 * (width + gates) + kept_width);
    if (!h) return;
    float *c = h + rows * width, *discarded = c + rows * width, *zx = discarded + kept_width;
    float *zh = op.cell == GRU_CELL ? zx + rows * gates : zx;
    clear_floats(h, 2 * rows * width);

    for (long t = 0; t < steps; t++) {
        Matrix x = row_major(op.x.data + (span.begin * steps + t) * nin, steps * nin);
        Matrix addend = zh == zx ? row_major(zx, gates) : row_major(op.ub.data, 0);
        PrefetchQueue soon;
        start_queue(&soon, MAX_RUNS);
        queue_step(&soon, op.kept, span, t);
        queue_step(&soon, op.h_prev, span, t);
        queue_step(&soon, op.x, span, t + 1);
        multiply_prepacked(call, x, rows, shared->w, row_major(op.b.data, 0), zx, &soon);
        multiply_prepacked(call, row_major(h, width), rows, shared->u, addend, zh, &soon);
        for (long i = 0; i < rows; i++) {
            long at = (span.begin + i) * steps + t;
            float *kept = is_none(op.kept) ? discarded : op.kept.data + at * kept_width;
            if (!is_none(op.h_prev)) copy_floats(op.h_prev.data + at * width, h + i * width, width);
            if (op.real.bytes[at]) {
                cell_step(op.cell, width, zx + i * gates, zh + i * gates, h + i * width,
                          c + i * width, kept);
                if (op.y.ndim == 3) copy_floats(op.y.data + at * width, h + i * width, width);
            } else {
                clear_floats(kept, kept_width);
                if (op.y.ndim == 3) clear_floats(op.y.data + at * width, width);
            }
        }
    }
    if (op.y.ndim == 2) copy_floats(op.y.data + span.begin * width, h, rows * width);
}

static Error recur(Call *call, Recur op) {
    Error error = check_recurrence(op.u, op.real, op.h_prev, op.kept, op.y, op.cell);
    if (error) return error;
    REQUIRE(op.w.ndim == 2 && op.w.cols == op.u.cols && is_sequence(op.x, op.real, op.w.rows));
    REQUIRE(is_vector(op.b, op.u.cols));
    REQUIRE(op.cell == GRU_CELL ? is_vector(op.ub, op.u.cols) : is_none(op.ub));
    long nin = op.w.rows, width = op.u.rows, gates = op.u.cols;
    float *packed = scratch(call, PREPACKED, prepacked_size(nin + width, gates));
    if (!packed) return NULL;
    Prepacked w = prepack(row_major(op.w.data, gates), nin, gates, packed);
    Prepacked u =
        prepack(row_major(op.u.data, gates), width, gates, packed + prepacked_size(nin, gates));
    RecurJob job = {call, op, w, u};
    parallel(call, recur_span, &job, op.real.rows,
             sequences_in_a_block(call, op.real.rows, op.w.size + op.u.size));
    return NULL;
}

typedef struct {
    Array u, real, h_prev, kept, dy;
    int64_t cell;
    Array dzx, dzh;
} RecurGrad;

typedef struct {
    Call *call;
    RecurGrad op;
    Prepacked u; // It is transposed.
} RecurGradJob;

static void recur_grad_span(const void *job, Span span) {
    const RecurGradJob *shared = job;
    const RecurGrad op = shared->op;
    Call *call = shared->call;
    long rows = span.end - span.begin, steps = op.real.cols, width = op.u.rows, gates = op.u.cols;
    float *dh = scratch(call, KERNEL_SCRATCH, 2 * rows * width);
    if (!dh) return;
    float *dc = dh + rows * width, *dzh = is_none(op.dzh) ? op.dzx.data : op.dzh.data;
    clear_floats(dh, 2 * rows * width);
    if (op.dy.ndim == 2) copy_floats(dh, op.dy.data + span.begin * width, rows * width);

    for (long t = steps - 1; t >= 0; t--) {
        for (long i = 0; i < rows; i++) {
            long at = (span.begin + i) * steps + t;
            if (op.real.bytes[at]) {
                cell_step_grad(op.cell, width, op.kept.data + at * op.kept.cols,
                               op.h_prev.data + at * width,
                               op.dy.ndim == 3 ? op.dy.data + at * width : NULL, dh + i * width,
                               dc + i * width, op.dzx.data + at * gates, dzh + at * gates);
            } else {
                clear_floats(op.dzx.data + at * gates, gates);
                clear_floats(dzh + at * gates, gates);
            }
        }
        Matrix dz = row_major(dzh + (span.begin * steps + t) * gates, steps * gates);
        PrefetchQueue soon;
        start_queue(&soon, MAX_RUNS);
        queue_step(&soon, op.kept, span, t - 1);
        queue_step(&soon, op.dzx, span, t - 1);
        if (t) multiply_prepacked(call, dz, rows, shared->u, row_major(dh, width), dh, &soon);
    }
}

static Error recur_grad(Call *call, RecurGrad op) {
    Error error = check_recurrence(op.u, op.real, op.h_prev, op.kept, op.dy, op.cell);
    if (error) return error;
    REQUIRE(is_sequence(op.dzx, op.real, op.u.cols));
    REQUIRE(op.cell == GRU_CELL ? same_shape(op.dzh, op.dzx) : is_none(op.dzh));
    long width = op.u.rows, gates = op.u.cols;
    float *packed = scratch(call, PREPACKED, prepacked_size(gates, width));
    if (!packed) return NULL;
    Prepacked u = prepack(transposed(row_major(op.u.data, gates)), gates, width, packed);
    RecurGradJob job = {call, op, u};
    parallel(call, recur_grad_span, &job, op.real.rows,
             sequences_in_a_block(call, op.real.rows, op.u.size));
    return NULL;
}

typedef struct {
    Array x, real;
} NonzeroSteps;

// This tests the bits, because a comparison would take a denormal for zero.
static Error nonzero_steps(Call *call, NonzeroSteps op) {
    (void)call;
    REQUIRE(op.x.ndim == 3 && op.real.ndim == 2);
    REQUIRE(is_matrix(op.real, op.x.shape[0], op.x.shape[1]));
    for (long step = 0; step < op.real.size; step++) {
        uint32_t bits = 0;
        for (long j = 0; j < op.x.cols && !(bits << 1); j++)
            memcpy(&bits, op.x.data + step * op.x.cols + j, sizeof bits);
        op.real.bytes[step] = bits << 1 != 0;
    }
    return NULL;
}
