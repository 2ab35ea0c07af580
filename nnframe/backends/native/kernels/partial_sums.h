// A reduction over a batch gives each part of the batch its own partial sums, and adds these in
// order. The parts depend on the shapes alone, so the result does not depend on the threads.
#pragma once

#include "../scratch.h"
#include "vector.h"

enum { MAX_PARTS = 32, MIN_PARTS = 8, MAX_PARTIAL_FLOATS = 1 << 22 };

typedef struct {
    long count, grain; // The grain is for `parallel`: each span is a part.
    long width;
    float *sums; // It is NULL if there was no memory.
} PartialSums;

// Sums too wide for a few copies get one part, which leaves the threads to the products within it.
static PartialSums plan_partial_sums(Call *call, long items, long min_grain, long width) {
    width = round_up(max(width, 1), 16);
    long max_count = min(MAX_PARTS, MAX_PARTIAL_FLOATS / width);
    long grain = max(min_grain, ceil_div(items, max_count < MIN_PARTS ? 1 : max_count));
    long count = ceil_div(items, grain);
    return (PartialSums){count, grain, width, scratch(call, PARTIAL_SUMS, max(count, 1) * width)};
}

static float *zeroed_partial_sums(const PartialSums *parts, Span span) {
    float *sums = parts->sums + span.begin / parts->grain * parts->width;
    return memset(sums, 0, parts->width * sizeof *sums);
}

static void reduce_span(const void *job, Span span) {
    const PartialSums parts = *(const PartialSums *)job;
    for (long i = span.begin; i < span.end; i += LANES) {
        Floats total = {0};
        for (long part = 0; part < parts.count; part++)
            total += load(parts.sums + part * parts.width + i);
        store(parts.sums + i, total);
    }
}

// This runs the task on each part. The totals last until the next `plan_partial_sums`.
static float *reduce(Call *call, const PartialSums *parts, Task *task, const void *job,
                     long items) {
    parallel(call, task, job, items, parts->grain);
    if (parts->count != 1)
        parallel(call, reduce_span, parts, parts->width, round_up(grain_for(parts->count), 16));
    return parts->sums;
}

// This adds `count` rows, which are `stride` apart, to the sums. It reads whole cache lines, since
// the rows may be too far apart for the cache to keep the rest.
static void add_rows(const float *rows, long count, long width, long stride, float *sums) {
    long j = 0;
    for (; j + 4 * LANES <= width; j += 4 * LANES) {
        Floats sum[4] = {0};
        for (long i = 0; i < count; i++) {
            UNROLLED for (int k = 0; k < 4; k++) sum[k] += load(rows + i * stride + j + k * LANES);
        }
        UNROLLED for (int k = 0; k < 4; k++)
            store(sums + j + k * LANES, load(sums + j + k * LANES) + sum[k]);
    }
    for (long n; (n = width - j) > 0; j += LANES) {
        Floats sum = {0};
        for (long i = 0; i < count; i++) sum += load_n(rows + i * stride + j, n);
        store_n(sums + j, load_n(sums + j, n) + sum, n);
    }
}

static void copy_unless_none(Array out, const float *values) {
    if (!is_none(out)) memcpy(out.data, values, out.size * sizeof *values);
}
