#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "denormals.h"

enum { CACHE_LINE = 64, PAUSES = 100, SPIN_NANOSECONDS = 300000, STACK_BYTES = 1 << 20 };

typedef struct {
    Task *task;
    const void *job;
    long count, grain;
    int threads;
    uint64_t float_mode;
} Work;

// Each thread has a queue of spans. It drains its own first, so that it meets the same data from
// one call to the next, and then steals from the others, so that none waits for a late thread.
typedef struct {
    _Alignas(CACHE_LINE) atomic_long next;
    long end;
} Queue;

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint generation;
    atomic_bool asleep;
    pthread_mutex_t mutex;
    pthread_cond_t condition;
} Wakeup;

static struct {
    _Alignas(CACHE_LINE) atomic_bool busy;
    int workers;
    _Alignas(CACHE_LINE) const Work *_Atomic work;
    atomic_int active_workers; // These workers may be reading `work`.
    Queue queues[MAX_THREADS];
    Wakeup wakeups[MAX_THREADS]; // Thread 0 is the caller, and needs none.
} pool;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// A wait begins with pauses, which have the lowest latency. After a few microseconds it yields, so
// that a thread with real work to do is never kept from this core.
static void spin_once(long spins) {
#if defined(__x86_64__)
    if (spins < PAUSES) return __builtin_ia32_pause();
#endif
    (void)spins;
    sched_yield();
}

static void run_span(const Work *work, long begin, int thread) {
    work->task(work->job, (Span){begin, min(begin + work->grain, work->count), thread});
}

static void drain_queues(const Work *work, int thread) {
    for (int i = 0; i < work->threads; i++) {
        Queue *queue = &pool.queues[(thread + i) % work->threads];
        for (long span; (span = atomic_fetch_add(&queue->next, 1)) < queue->end;)
            run_span(work, span * work->grain, thread);
    }
}

static void wake(Wakeup *wakeup) {
    wakeup->generation++;
    if (!wakeup->asleep) return;
    pthread_mutex_lock(&wakeup->mutex);
    pthread_cond_signal(&wakeup->condition);
    pthread_mutex_unlock(&wakeup->mutex);
}

static unsigned wait_for_wakeup(Wakeup *wakeup, unsigned seen) {
    int64_t start = nanoseconds();
    for (long spins = 0; nanoseconds() - start < SPIN_NANOSECONDS; spin_once(spins++))
        if (wakeup->generation != seen) return wakeup->generation;
    pthread_mutex_lock(&wakeup->mutex);
    wakeup->asleep = true;
    while (wakeup->generation == seen) pthread_cond_wait(&wakeup->condition, &wakeup->mutex);
    wakeup->asleep = false;
    pthread_mutex_unlock(&wakeup->mutex);
    return wakeup->generation;
}

static void *worker_loop(void *wakeup) {
    int thread = (int)((Wakeup *)wakeup - pool.wakeups);
    for (unsigned seen = 0;;) {
        seen = wait_for_wakeup(wakeup, seen);
        pool.active_workers++;
        const Work *work = pool.work;
        if (work && thread < work->threads) {
            set_float_mode(work->float_mode);
            drain_queues(work, thread);
        }
        pool.active_workers--;
    }
    return NULL;
}

static bool start_worker(Wakeup *wakeup) {
    *wakeup = (Wakeup){.mutex = PTHREAD_MUTEX_INITIALIZER, .condition = PTHREAD_COND_INITIALIZER};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigset_t blocked, before; // Ctrl-C must reach a thread that Python runs on.
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    pthread_t worker;
    bool started = !pthread_create(&worker, &attributes, worker_loop, wakeup);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static void run_on_pool(Work *work, long spans) {
    while (pool.workers + 1 < work->threads && start_worker(&pool.wakeups[pool.workers + 1]))
        pool.workers++;
    work->threads = (int)min(work->threads, pool.workers + 1);
    for (int i = 0; i < work->threads; i++) {
        long first = ceil_div(spans * i, work->threads);
        atomic_store_explicit(&pool.queues[i].next, first, memory_order_relaxed);
        pool.queues[i].end = ceil_div(spans * (i + 1), work->threads);
    }
    pool.work = work;
    for (int i = 1; i < work->threads; i++) wake(&pool.wakeups[i]);
    drain_queues(work, 0);
    pool.work = NULL;
    for (long spins = 0; pool.active_workers; spins++) spin_once(spins);
}

void parallel(const Call *call, Task *task, const void *job, long count, long grain) {
    Work work = {task, job, count, grain, 1, 0};
    if (count > grain && call->threads > 1 && !pool.busy && !atomic_exchange(&pool.busy, true)) {
        long spans = ceil_div(count, grain);
        work.threads = (int)min(call->threads, spans);
        work.float_mode = float_mode();
        run_on_pool(&work, spans);
        pool.busy = false;
    } else {
        for (long begin = 0; begin < count; begin += grain) run_span(&work, begin, 0);
    }
}

int available_threads(const Call *call) {
    return pool.busy ? 1 : call->threads;
}

// A forked child has none of the workers. It starts its own when it needs them.
static void reset_after_fork(void) {
    pool.workers = 0;
    pool.work = NULL;
    pool.active_workers = 0;
    pool.busy = false;
}

int pool_init(void) {
    return pthread_atfork(NULL, NULL, reset_after_fork);
}
