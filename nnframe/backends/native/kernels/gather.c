// These kernels copy the rows that an index picks.
#include "vector.h"

static long row_size(Array a) {
    return a.shape[0] ? a.size / a.shape[0] : 0;
}

static Error check_gather(Array source, Array index, Array out) {
    REQUIRE(source.ndim >= 1 && out.size == index.size * row_size(source));
    REQUIRE(out.ndim == index.ndim + source.ndim - 1 && out.shape[0] == index.shape[0]);
    REQUIRE(all_in_range(index, 0, source.shape[0]));
    REQUIRE(disjoint(out, index) && disjoint(out, source));
    return NULL;
}

// Shuffled rows are far apart, so the processor cannot guess where the next ones start.
INLINE void prefetch_row(const uint8_t *source, Array index, long i, long bytes) {
    if (i >= index.size) return;
    const uint8_t *row = source + index.integers[i] * bytes;
    for (long j = 0; j < min(bytes, 1024); j += 64) __builtin_prefetch(row + j);
}

typedef struct {
    Array source, index, out;
} Gather;

static void gather_span(const void *job, Span span) {
    const Gather op = *(const Gather *)job;
    long bytes = row_size(op.source) * op.source.itemsize, distance = bytes > 256 ? 4 : 32;
    for (long i = span.begin; i < min(span.begin + distance, span.end); i++)
        prefetch_row(op.source.bytes, op.index, i, bytes);
    for (long i = span.begin; i < span.end; i++) {
        prefetch_row(op.source.bytes, op.index, i + distance, bytes);
        memcpy(op.out.bytes + i * bytes, op.source.bytes + op.index.integers[i] * bytes, bytes);
    }
}

static Error gather(Call *call, Gather op) {
    Error error = check_gather(op.source, op.index, op.out);
    if (!error) parallel(call, gather_span, &op, op.index.size, grain_for(row_size(op.source)));
    return error;
}

typedef struct {
    Array source, index;
    double scale;
    Array out;
} GatherScaled;

static void gather_scaled_span(const void *job, Span span) {
    const GatherScaled op = *(const GatherScaled *)job;
    long width = row_size(op.source);
    float scale = op.scale;
    for (long i = span.begin; i < span.end; i++) {
        prefetch_row(op.source.bytes, op.index, i + 4, width);
        const uint8_t *restrict row = op.source.bytes + op.index.integers[i] * width;
        float *restrict out = op.out.data + i * width;
        for (long j = 0; j < width; j++) out[j] = scale * row[j];
    }
}

static Error gather_scaled(Call *call, GatherScaled op) {
    Error error = check_gather(op.source, op.index, op.out);
    if (!error)
        parallel(call, gather_scaled_span, &op, op.index.size, grain_for(row_size(op.source)));
    return error;
}
