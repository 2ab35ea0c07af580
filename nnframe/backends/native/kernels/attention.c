// These kernels compute attention on packed steps. numpy_ops/attention.py describes the layout.
//
// A task takes one head of one sequence, a block of queries at a time. Only that block's scores
// exist at once, so memory grows linearly with the steps. They have a row for each key and a column
// for each query, so the softmax needs no sum across the lanes of a vector.
#include "../scratch.h"
#include "dropout.h"
#include "functions.h"
#include "pack.h"

enum { QUERY_BLOCK = TILE_COLS < 48 ? 48 : TILE_COLS, MIN_PARALLEL_SCORES = 1 << 16 };

typedef struct {
    int64_t first_query, queries, first_key, keys;
} Sequence;

typedef struct {
    Call *call;
    Array queries, memory, y, dqueries, dmemory; // In the backward pass, y is its gradient.
    const Sequence *sequences;
    long size, heads, key_value_heads;
    bool causal;
    DropoutMask mask;
    float scale;
} Attention;

// This is a task's scratch. The keys and values of its head are copied there, since the rows of
// `memory` are too far apart to stay in the cache.
typedef struct {
    float *weights, *k, *v, *grads, *dk, *dv;
    long k_offset, v_offset; // These are where they lie in `memory`.
} Head;

static void copy_head(long rows, long size, const float *in, long in_stride, float *out,
                      long out_stride) {
    for (; rows > 0; rows--, in += in_stride, out += out_stride)
        for (long j = 0, n; (n = size - j) > 0; j += LANES) store_n(out + j, load_n(in + j, n), n);
}

// `weights` is NULL if there was no memory.
static Head load_head(const Attention *op, Sequence s, long key_value_head, bool for_grads) {
    long scores = s.keys * QUERY_BLOCK, part = round_up(s.keys * op->size, LINE);
    long room = scores + 2 * part, values = op->key_value_heads * op->size, cols = op->memory.cols;
    Head head = {.weights = scratch(op->call, KERNEL_SCRATCH, for_grads ? 2 * room : room)};
    if (!head.weights) return head;
    head.k = head.weights + scores, head.v = head.k + part;
    head.v_offset = (s.first_key + 1) * cols - values + key_value_head * op->size;
    head.k_offset = head.v_offset - values;
    copy_head(s.keys, op->size, op->memory.data + head.k_offset, cols, head.k, op->size);
    copy_head(s.keys, op->size, op->memory.data + head.v_offset, cols, head.v, op->size);
    if (for_grads) {
        head.grads = head.weights + room, head.dk = head.k + room, head.dv = head.v + room;
        memset(head.dk, 0, 2 * part * sizeof(float));
    }
    return head;
}

// These are the scores of a block of queries of one head, for the keys that the block sees.
typedef struct {
    long queries, keys, stride; // Their rows are `stride` apart.
    long q_offset, y_offset;
    uint32_t position; // That of the first, for dropout.
} Scores;

static Scores scores_at(const Attention *op, Sequence s, long head, long done) {
    long queries = min(QUERY_BLOCK, s.queries - done), row = s.first_query + done;
    return (Scores){
        .queries = queries,
        .keys = op->causal ? s.keys - (s.queries - done - queries) : s.keys,
        .stride = round_up(queries, LANES),
        .q_offset = row * op->queries.cols + head * op->size,
        .y_offset = row * op->y.cols + head * op->size,
        .position = ((uint32_t)row * op->heads + head) * op->memory.rows + s.first_key,
    };
}

INLINE Matrix part_of(Array a, long offset) {
    return row_major(a.data + offset, a.cols);
}

// The lanes are the queries from `first` on.
INLINE Floats dropout_at(const Attention *op, const Scores *s, long key, long first) {
    uint32_t step = op->heads * op->memory.rows;
    return mask_factors(op->mask, s->position + first * step + key, step);
}

// This computes out = scale * keys @ queries.T.
static void dot_heads(const Attention *op, const Scores *s, const float *keys, Matrix queries,
                      float scale, float *out) {
    if (s->queries < s->stride) memset(out, 0, s->keys * s->stride * sizeof *out);
    multiply(op->call, &(Product){s->keys, s->queries, op->size, row_major(keys, op->size),
                                  transposed(queries), scale, .y = out, s->stride});
}

// This computes out = scale * scores.T @ keys, which has a row for each query.
static void mix_keys(const Attention *op, const Scores *s, const float *scores, const float *keys,
                     float scale, Array out, long offset) {
    multiply(op->call,
             &(Product){s->queries, op->size, s->keys, transposed(row_major(scores, s->stride)),
                        row_major(keys, op->size), scale, .y = out.data + offset, out.cols});
}

// This computes out += scale * scores @ queries, which has a row for each key.
static void mix_queries(const Attention *op, const Scores *s, const float *scores, Matrix queries,
                        float scale, float *out) {
    multiply(op->call, &(Product){s->keys, op->size, s->queries, row_major(scores, s->stride),
                                  queries, scale, row_major(out, op->size), .y = out, op->size});
}

// This leaves the softmax of the block's scores in `weights`, after dropout if it `drops`.
INLINE void find_weights(const Attention *op, const Scores *s, const Head *head, bool drops) {
    if (!s->keys) return;
    dot_heads(op, s, head->k, part_of(op->queries, s->q_offset), op->scale, head->weights);
    const long stride = s->stride;
    for (long first = 0; first < s->queries; first += LANES) {
        float *column = head->weights + first;
        // All of these queries see the keys up to `diagonal`, and none sees those from `end` on.
        long diagonal = op->causal ? s->keys - s->queries + first : s->keys;
        long end = min(s->keys, diagonal + LANES);
        for (long key = diagonal + 1; key < end; key++) {
            Ints unseen = LANE_NUMBERS < (int)(key - diagonal);
            store(column + key * stride,
                  where(unseen, splat(-INFINITY), load(column + key * stride)));
        }
        Floats top = load(column), sum = {0};
        for (long key = 1; key < end; key++) top = clamp_min(load(column + key * stride), top);
        for (long key = 0; key < end; key++) {
            Floats weight = vector_exp(load(column + key * stride) - top);
            store(column + key * stride, weight);
            sum += weight;
        }
        Floats inverse = 1 / sum;
        for (long key = 0; key < end; key++) {
            Floats factor = drops ? inverse * dropout_at(op, s, key, first) : inverse;
            store(column + key * stride, load(column + key * stride) * factor);
        }
        for (long key = end; key < s->keys; key++) store(column + key * stride, splat(0));
    }
}

static void attend_span(const void *job, Span span) {
    const Attention op = *(const Attention *)job;
    long group = op.heads / op.key_value_heads;
    Head head = {0};
    for (long task = span.begin; task < span.end; task++) {
        Sequence sequence = op.sequences[task / op.heads];
        if (task == span.begin || task % group == 0)
            head = load_head(&op, sequence, task % op.heads / group, false);
        for (long done = 0; head.weights && done < sequence.queries; done += QUERY_BLOCK) {
            Scores s = scores_at(&op, sequence, task % op.heads, done);
            find_weights(&op, &s, &head, op.mask.threshold);
            mix_keys(&op, &s, head.weights, head.v, 1, op.y, s.y_offset);
        }
    }
}

// This turns the gradient for the weights into that for the scores, and applies dropout to
// `weights`.
INLINE void softmax_grad(const Attention *op, const Scores *s, float *weights, float *grads) {
    for (long first = 0; first < s->queries; first += LANES) {
        Floats sum = {0};
        for (long key = 0, i = first; key < s->keys; key++, i += s->stride) {
            Floats grad = load(grads + i) * dropout_at(op, s, key, first);
            store(grads + i, grad);
            sum += grad * load(weights + i);
        }
        for (long key = 0, i = first; key < s->keys; key++, i += s->stride) {
            store(grads + i, (load(grads + i) - sum) * load(weights + i));
            store(weights + i, load(weights + i) * dropout_at(op, s, key, first));
        }
    }
}

static void attend_grad_block(const Attention *op, const Scores *s, const Head *head) {
    Matrix dy = part_of(op->y, s->y_offset);
    find_weights(op, s, head, false);
    dot_heads(op, s, head->v, dy, 1, head->grads);
    softmax_grad(op, s, head->weights, head->grads);
    mix_keys(op, s, head->grads, head->k, op->scale, op->dqueries, s->q_offset);
    mix_queries(op, s, head->grads, part_of(op->queries, s->q_offset), op->scale, head->dk);
    mix_queries(op, s, head->weights, dy, 1, head->dv);
}

// A task takes all heads that share their keys and values, and so adds up those gradients in order.
static void attend_grad_span(const void *job, Span span) {
    const Attention op = *(const Attention *)job;
    long group = op.heads / op.key_value_heads, cols = op.memory.cols;
    for (long task = span.begin; task < span.end; task++) {
        Sequence sequence = op.sequences[task / op.key_value_heads];
        long own = task % op.key_value_heads;
        Head head = load_head(&op, sequence, own, true);
        if (!head.weights) return;
        for (long i = own * group; i < (own + 1) * group; i++) {
            for (long done = 0; done < sequence.queries; done += QUERY_BLOCK) {
                Scores s = scores_at(&op, sequence, i, done);
                attend_grad_block(&op, &s, &head);
            }
        }
        copy_head(sequence.keys, op.size, head.dk, op.size, op.dmemory.data + head.k_offset, cols);
        copy_head(sequence.keys, op.size, head.dv, op.size, op.dmemory.data + head.v_offset, cols);
    }
}

// This checks what both passes share, and fills in the rest of `op`.
static Error plan_attention(Attention *op, Array spans, double rate, Array seed) {
    REQUIRE(op->queries.ndim == 2 && op->memory.ndim == 2 && op->y.ndim == 2);
    REQUIRE(op->y.rows == op->queries.rows && op->y.cols <= op->queries.cols);
    REQUIRE(op->size > 0 && op->size <= op->y.cols && op->y.cols % op->size == 0);
    op->heads = op->y.cols / op->size;
    REQUIRE(op->key_value_heads > 0 && op->heads % op->key_value_heads == 0);
    REQUIRE(2 * op->key_value_heads * op->size <= op->memory.cols);
    REQUIRE(spans.ndim == 2 && spans.cols == 4 && is_mask(rate, seed));
    REQUIRE(all_in_range(spans, 0, max(op->queries.rows, op->memory.rows) + 1));
    op->sequences = (const Sequence *)spans.integers;
    long queries_end = 0, keys_end = 0;
    for (const Sequence *s = op->sequences; s < op->sequences + spans.rows; s++) {
        REQUIRE(s->first_query == queries_end && s->first_key >= keys_end);
        REQUIRE(!op->causal || s->keys >= s->queries);
        queries_end += s->queries, keys_end = s->first_key + s->keys;
    }
    REQUIRE(queries_end == op->queries.rows && keys_end <= op->memory.rows);
    op->mask = mask_for(rate, seed);
    op->scale = 1 / sqrt(op->size);
    return NULL;
}

static void run_attention(const Attention *op, Task *task, long sequences, long heads) {
    long work = 0;
    for (long i = 0; i < sequences; i++)
        work += round_up(op->sequences[i].queries, LANES) * op->sequences[i].keys * op->y.cols;
    long tasks = sequences * heads;
    parallel(op->call, task, op, tasks, tasks / (work / MIN_PARALLEL_SCORES + 1) + 1);
}

typedef struct {
    Array queries, memory, spans;
    int64_t head_size, key_value_heads, causal;
    double rate;
    Array seed, y;
} Attend;

static Error attend(Call *call, Attend op) {
    Attention job = {call,     op.queries,           op.memory,
                     op.y,     .size = op.head_size, .key_value_heads = op.key_value_heads,
                     op.causal};
    REQUIRE(disjoint(op.y, op.queries) && disjoint(op.y, op.memory));
    Error error = plan_attention(&job, op.spans, op.rate, op.seed);
    if (!error) run_attention(&job, attend_span, op.spans.rows, job.heads);
    return error;
}

typedef struct {
    Array queries, memory, spans, dy;
    int64_t head_size, key_value_heads, causal;
    double rate;
    Array seed, dqueries, dmemory;
} AttendGrad;

static Error attend_grad(Call *call, AttendGrad op) {
    Attention job = {call,
                     op.queries,
                     op.memory,
                     op.dy,
                     op.dqueries,
                     op.dmemory,
                     .size = op.head_size,
                     .key_value_heads = op.key_value_heads,
                     op.causal};
    REQUIRE(same_shape(op.queries, op.dqueries) && same_shape(op.memory, op.dmemory));
    Error error = plan_attention(&job, op.spans, op.rate, op.seed);
    if (!error) run_attention(&job, attend_grad_span, op.spans.rows, job.key_value_heads);
    return error;
}

typedef struct {
    Array positions, table;
    int64_t heads, undo;
    Array x;
} Rotate;

static void rotate_span(const void *job, Span span) {
    const Rotate op = *(const Rotate *)job;
    long half = op.table.cols / 2;
    for (long row = span.begin; row < span.end; row++) {
        const float *angles = op.table.data + op.positions.integers[row] * op.table.cols;
        for (long j = 0, n; (n = half - j) > 0; j += LANES) {
            Floats cosine = load_n(angles + j, n), sine = load_n(angles + half + j, n);
            if (op.undo) sine = -sine;
            float *x = op.x.data + row * op.x.cols + j;
            for (long head = 0; head < op.heads; head++, x += 2 * half) {
                Floats a = load_n(x, n), b = load_n(x + half, n);
                store_n(x, a * cosine - b * sine, n);
                store_n(x + half, b * cosine + a * sine, n);
            }
        }
    }
}

static Error rotate(Call *call, Rotate op) {
    REQUIRE(op.x.ndim == 2 && op.table.ndim == 2 && op.table.cols > 0 && op.table.cols % 2 == 0);
    REQUIRE(op.heads >= 0 && op.heads <= op.x.cols / op.table.cols);
    REQUIRE(is_vector(op.positions, op.x.rows) && all_in_range(op.positions, 0, op.table.rows));
    parallel(call, rotate_span, &op, op.x.rows, grain_for(op.x.cols));
    return NULL;
}
