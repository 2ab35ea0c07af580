// One thread pool does all native work.
#pragma once

#include "call.h"

enum { MAX_THREADS = 256 };

typedef struct {
    long begin, end;
    int thread; // It is below call->threads, and unique within a job.
} Span;

typedef void Task(const void *job, Span span);

// This cuts [0, count) into spans of `grain`, and runs the task on each. The spans depend on these
// two numbers alone. A caller that finds the pool busy runs them all itself, so calls can nest.
void parallel(const Call *call, Task *task, const void *job, long count, long grain);

// This is how many threads `parallel` could use now, which is one while the pool is busy.
int available_threads(const Call *call);

// This grain suits items of `width` elements, where an element takes a few instructions.
static inline long grain_for(long width) {
    return ceil_div(8192, max(width, 1));
}

// The module calls this once, before any op. It returns 0 or an errno.
int pool_init(void);
