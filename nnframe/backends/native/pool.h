// The one pool of threads, which does all native work.
#pragma once

#include "call.h"

enum { MAX_THREADS = 256 };

typedef struct {
    long begin, end;
    int thread; // Below call->threads, and no two threads of a job have the same.
} Span;

typedef void Task(const void *job, Span span);

// Cuts [0, count) into spans of `grain`, and runs the task on each. The spans do not depend on the
// number of threads, so neither does the result. A caller that finds the pool busy works alone,
// which lets a task call this in its turn.
void parallel(const Call *call, Task *task, const void *job, long count, long grain);

// How many threads `parallel` could use now: within a task, one.
int free_threads(const Call *call);

// The grain for items of `width` elements each, where an element takes a few instructions.
static inline long grain_for(long width) {
    return divide_up(8192, most(width, 1));
}

// Call once, first. Returns 0 or an errno.
int pool_init(void);
