// These kernels compute max and average pooling, and their gradients.
#include "window.h"

typedef struct {
    Window window;
    const float *x, *dy;
    float *out;
} Pooling;

// `at` runs over the input offsets of the overlap's pixels, for the first channel.
#define EACH_OFFSET(at, w, o)                              \
    for (long line = 0, start = o.offset; line < o.height; \
         line++, start += w.in_width * w.channels)         \
        for (long at = start; at < start + o.width * w.channels; at += w.channels)

// `p` runs over the output pixels of a span of images, and `i` is its offset in the output.
#define EACH_PIXEL(p, i, w, span) \
    for (Pixel p = {span.begin, 0, 0}; p.image < span.end; advance(&w, &p), i += w.channels)

INLINE long first_output(Window w, Span span) {
    return span.begin * w.out_height * w.out_width * w.channels;
}

// This is the distance from a patch to the one below it, which is prefetched.
INLINE long next_line(Window w) {
    return w.down * w.in_width * w.channels;
}

// NaN propagates, so that a run that has diverged shows it.
INLINE Floats patch_max(Window w, Overlap o, const float *x, long n) {
    Floats peak = splat(-INFINITY);
    EACH_OFFSET(at, w, o) {
        __builtin_prefetch(x + at + next_line(w));
        Floats value = load_n(x + at, n);
        peak = where(value == value, clamp_min(peak, value), value);
    }
    return peak;
}

static void max_pool_span(const void *job, Span span) {
    const Pooling pool = *(const Pooling *)job;
    const Window w = pool.window;
    long i = first_output(w, span);
    EACH_PIXEL(p, i, w, span) {
        Overlap o = overlap_of(&w, p);
        for (long c = 0, n; (n = w.channels - c) > 0; c += LANES)
            store_n(pool.out + i + c, patch_max(w, o, pool.x + c, n), n);
    }
}

static void max_pool_grad_span(const void *job, Span span) {
    const Pooling pool = *(const Pooling *)job;
    const Window w = pool.window;
    long i = first_output(w, span);
    // Usually each pixel is in exactly one patch, and then nothing needs to be added up.
    bool adds = w.down != w.height || w.out_height * w.down - w.top < w.in_height ||
                w.across != w.width || w.out_width * w.across - w.left < w.in_width;
    if (adds) clear_images(&w, pool.out, span);
    EACH_PIXEL(p, i, w, span) {
        Overlap o = overlap_of(&w, p);
        for (long c = 0, n; (n = w.channels - c) > 0; c += LANES) {
            Floats peak = patch_max(w, o, pool.x + c, n), remaining = load_n(pool.dy + i + c, n);
            EACH_OFFSET(at, w, o) {
                Ints wins = load_n(pool.x + at + c, n) == peak;
                float *dx = pool.out + at + c;
                __builtin_prefetch(dx + next_line(w), 1);
                Floats share = where(wins, remaining, splat(0));
                store_n(dx, adds ? load_n(dx, n) + share : share, n);
                remaining = where(wins, splat(0), remaining);
            }
        }
    }
}

static void average_pool_span(const void *job, Span span) {
    const Pooling pool = *(const Pooling *)job;
    const Window w = pool.window;
    long i = first_output(w, span);
    EACH_PIXEL(p, i, w, span) {
        Overlap o = overlap_of(&w, p);
        float share = 1.0f / (o.height * o.width);
        for (long c = 0, n; (n = w.channels - c) > 0; c += LANES) {
            Floats sum = {0};
            EACH_OFFSET(at, w, o) sum += load_n(pool.x + at + c, n);
            store_n(pool.out + i + c, sum * share, n);
        }
    }
}

static void average_pool_grad_span(const void *job, Span span) {
    const Pooling pool = *(const Pooling *)job;
    const Window w = pool.window;
    long i = first_output(w, span);
    clear_images(&w, pool.out, span);
    EACH_PIXEL(p, i, w, span) {
        Overlap o = overlap_of(&w, p);
        float share = 1.0f / (o.height * o.width);
        for (long c = 0, n; (n = w.channels - c) > 0; c += LANES) {
            Floats each = load_n(pool.dy + i + c, n) * share;
            EACH_OFFSET(at, w, o)
            store_n(pool.out + at + c, load_n(pool.out + at + c, n) + each, n);
        }
    }
}

static Error run_pooling(Call *call, Task *task, Pooling job, Array window, Array in, Array out) {
    Error error = read_window(window, in, out, &job.window);
    if (error) return error;
    REQUIRE(window.size == 6 && in.cols == out.cols && disjoint(in, out));
    if (in.size) parallel(call, task, &job, in.shape[0], grain_for(in.size / in.shape[0]));
    return NULL;
}

typedef struct {
    Array x, window, y;
} Pool;

static Error max_pool(Call *call, Pool op) {
    Pooling job = {.x = op.x.data, .out = op.y.data};
    return run_pooling(call, max_pool_span, job, op.window, op.x, op.y);
}

static Error average_pool(Call *call, Pool op) {
    Pooling job = {.x = op.x.data, .out = op.y.data};
    return run_pooling(call, average_pool_span, job, op.window, op.x, op.y);
}

typedef struct {
    Array x, dy, window, dx;
} MaxPoolGrad;

static Error max_pool_grad(Call *call, MaxPoolGrad op) {
    REQUIRE(same_shape(op.x, op.dx) && disjoint(op.x, op.dx));
    Pooling job = {.x = op.x.data, .dy = op.dy.data, .out = op.dx.data};
    return run_pooling(call, max_pool_grad_span, job, op.window, op.dx, op.dy);
}

typedef struct {
    Array dy, window, dx;
} AveragePoolGrad;

static Error average_pool_grad(Call *call, AveragePoolGrad op) {
    Pooling job = {.dy = op.dy.data, .out = op.dx.data};
    return run_pooling(call, average_pool_grad_span, job, op.window, op.dx, op.dy);
}
