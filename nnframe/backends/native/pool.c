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

// A thread takes spans from its own share first, so that it meets the same data from one call to
// the next, and then from the others', so that nobody waits for a thread that is late.
typedef struct {
    _Alignas(CACHE_LINE) atomic_long next;
    long end;
} Share;

typedef struct {
    _Alignas(CACHE_LINE) atomic_uint rings;
    atomic_bool asleep;
    pthread_mutex_t mutex;
    pthread_cond_t rung;
} Bell;

static struct {
    _Alignas(CACHE_LINE) atomic_bool busy;
    int workers;
    _Alignas(CACHE_LINE) const Work *_Atomic work;
    atomic_int inside; // Workers that may be looking at `work`.
    Share shares[MAX_THREADS];
    Bell bells[MAX_THREADS]; // Thread 0 is the caller, and needs none.
} pool;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// One turn of a wait. The first few microseconds' worth only pause, which is quickest to end. Later
// ones yield, so that a thread with real work to do is never kept from this core.
static void wait_a_turn(long turn) {
#if defined(__x86_64__)
    if (turn < PAUSES) return __builtin_ia32_pause();
#endif
    (void)turn;
    sched_yield();
}

static void run_span(const Work *work, long begin, int thread) {
    work->task(work->job, (Span){begin, least(begin + work->grain, work->count), thread});
}

static void take_spans(const Work *work, int thread) {
    for (int i = 0; i < work->threads; i++) {
        Share *share = &pool.shares[(thread + i) % work->threads];
        for (long span; (span = atomic_fetch_add(&share->next, 1)) < share->end;)
            run_span(work, span * work->grain, thread);
    }
}

static void ring(Bell *bell) {
    bell->rings++;
    if (!bell->asleep) return;
    pthread_mutex_lock(&bell->mutex);
    pthread_cond_signal(&bell->rung);
    pthread_mutex_unlock(&bell->mutex);
}

static unsigned await_ring(Bell *bell, unsigned heard) {
    int64_t start = nanoseconds();
    for (long turn = 0; nanoseconds() - start < SPIN_NANOSECONDS; wait_a_turn(turn++))
        if (bell->rings != heard) return bell->rings;
    pthread_mutex_lock(&bell->mutex);
    bell->asleep = true;
    while (bell->rings == heard) pthread_cond_wait(&bell->rung, &bell->mutex);
    bell->asleep = false;
    pthread_mutex_unlock(&bell->mutex);
    return bell->rings;
}

static void *serve(void *bell) {
    int thread = (int)((Bell *)bell - pool.bells);
    for (unsigned heard = 0;;) {
        heard = await_ring(bell, heard);
        pool.inside++;
        const Work *work = pool.work;
        if (work && thread < work->threads) {
            set_float_mode(work->float_mode);
            take_spans(work, thread);
        }
        pool.inside--;
    }
    return NULL;
}

static bool start_worker(Bell *bell) {
    *bell = (Bell){.mutex = PTHREAD_MUTEX_INITIALIZER, .rung = PTHREAD_COND_INITIALIZER};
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
    bool started = !pthread_create(&worker, &attributes, serve, bell);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

static void share_out(Work *work, long spans) {
    while (pool.workers + 1 < work->threads && start_worker(&pool.bells[pool.workers + 1]))
        pool.workers++;
    work->threads = (int)least(work->threads, pool.workers + 1);
    for (int i = 0; i < work->threads; i++) {
        long first = divide_up(spans * i, work->threads);
        atomic_store_explicit(&pool.shares[i].next, first, memory_order_relaxed);
        pool.shares[i].end = divide_up(spans * (i + 1), work->threads);
    }
    pool.work = work;
    for (int i = 1; i < work->threads; i++) ring(&pool.bells[i]);
    take_spans(work, 0);
    pool.work = NULL;
    for (long turn = 0; pool.inside; turn++) wait_a_turn(turn);
}

void parallel(const Call *call, Task *task, const void *job, long count, long grain) {
    Work work = {task, job, count, grain, 1, 0};
    if (count > grain && call->threads > 1 && !pool.busy && !atomic_exchange(&pool.busy, true)) {
        long spans = divide_up(count, grain);
        work.threads = (int)least(call->threads, spans);
        work.float_mode = float_mode();
        share_out(&work, spans);
        pool.busy = false;
    } else {
        for (long begin = 0; begin < count; begin += grain) run_span(&work, begin, 0);
    }
}

int free_threads(const Call *call) {
    return pool.busy ? 1 : call->threads;
}

// A forked child has none of the workers. It starts its own when it needs them.
static void forget_workers(void) {
    pool.workers = 0;
    pool.work = NULL;
    pool.inside = 0;
    pool.busy = false;
}

int pool_init(void) {
    return pthread_atfork(NULL, NULL, forget_workers);
}
