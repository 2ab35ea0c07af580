// Sums over a whole batch. Each part of the batch has sums of its own, and these are added in
// order. The parts depend on the shapes alone, so the result does not depend on the threads.
#pragma once

#include "../scratch.h"
#include "vector.h"

enum { MAX_PARTS = 32, FEW_PARTS = 8, ROOM_FOR_PARTS = 1 << 22 };

typedef struct {
    long count, grain; // The grain is for `parallel`: each span is a part.
    long width;
    float *sums; // NULL if there was no memory.
} Parts;

// Sums too wide for a few copies get one part, which leaves the threads to the products within it.
static Parts plan_parts(Call *call, long items, long least_grain, long width) {
    width = round_up(most(width, 1), 16);
    long room = least(MAX_PARTS, ROOM_FOR_PARTS / width);
    long grain = most(least_grain, divide_up(items, room < FEW_PARTS ? 1 : room));
    long count = divide_up(items, grain);
    return (Parts){count, grain, width, scratch(call, PARTIAL_SUMS, most(count, 1) * width)};
}

// The span's own sums, set to zero.
static float *begin_part(const Parts *parts, Span span) {
    float *sums = parts->sums + span.begin / parts->grain * parts->width;
    return memset(sums, 0, parts->width * sizeof *sums);
}

static void add_parts_span(const void *job, Span span) {
    const Parts parts = *(const Parts *)job;
    for (long i = span.begin; i < span.end; i += LANES) {
        Floats total = {0};
        for (long part = 0; part < parts.count; part++)
            total += load(parts.sums + part * parts.width + i);
        store(parts.sums + i, total);
    }
}

// Runs the task on each part, and returns the totals. They last until the next `plan_parts`.
static float *sum_parts(Call *call, const Parts *parts, Task *task, const void *job, long items) {
    parallel(call, task, job, items, parts->grain);
    if (parts->count != 1)
        parallel(call, add_parts_span, parts, parts->width, round_up(grain_for(parts->count), 16));
    return parts->sums;
}

static void copy_if_wanted(Array out, const float *values) {
    if (!absent(out)) memcpy(out.data, values, out.size * sizeof *values);
}
