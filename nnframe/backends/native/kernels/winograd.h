// Winograd's F(4 x 4, 3 x 3) convolves with a quarter of the multiplications (Lavin and Gray,
// 2016).
//
// A square of 4 x 4 outputs depends on 6 x 6 inputs. These and the weights are each transformed to
// 36 planes, each plane is a matrix product over the channels, and the products are transformed
// back. The weights are transformed block by block as they are needed, so no copy can grow stale.
#pragma once

#include "../scratch.h"
#include "epilogue.h"
#include "pack.h"
#include "window.h"

enum {
    PLANES = 36,
    BAND_SQUARES = 66, // A band has at most this many squares. Each transforms the weights again.
    MIN_BAND_SQUARES = 48, // Rather than cut bands below this, threads share out the outputs.
    BLOCK_CHANNELS = LANES == 16 ? 64 : 128, // The weights' planes for these stay in the L2 cache.
    MIN_WINOGRAD_CHANNELS = 32,
};

// The points are 0, +-NEAR, +-FAR and infinity. They round far less than the usual 1 and 2.
static const float NEAR = 0.625f, FAR = 1.5f, NEAR2 = 0.390625f, FAR2 = 2.25f;

// Each transform reads a line of vectors that are `from` apart, and writes one that is `to` apart.
INLINE void transform_inputs(const float *in, long from, float *out, long to, long n) {
    Floats d[6];
    UNROLLED for (int i = 0; i < 6; i++) d[i] = load_n(in + i * from, n);
    Floats near_even = d[4] - FAR2 * d[2], near_odd = d[3] - FAR2 * d[1];
    Floats far_even = d[4] - NEAR2 * d[2], far_odd = d[3] - NEAR2 * d[1];
    store(out, NEAR2 * FAR2 * d[0] + (near_even - NEAR2 * d[2]));
    store(out + to, near_even + NEAR * near_odd);
    store(out + 2 * to, near_even - NEAR * near_odd);
    store(out + 3 * to, far_even + FAR * far_odd);
    store(out + 4 * to, far_even - FAR * far_odd);
    store(out + 5 * to, NEAR2 * FAR2 * d[1] + (d[5] - (NEAR2 + FAR2) * d[3]));
}

INLINE void transform_weights(const float *in, long from, float *out, long to, long n) {
    const float near = 1 / (2 * NEAR2 * (NEAR2 - FAR2)), far = 1 / (2 * FAR2 * (FAR2 - NEAR2));
    Floats g0 = load_n(in, n), g1 = load_n(in + from, n), g2 = load_n(in + 2 * from, n);
    Floats near_even = near * (g0 + NEAR2 * g2), far_even = far * (g0 + FAR2 * g2);
    store(out, 1 / (NEAR2 * FAR2) * g0);
    store(out + to, near_even + near * NEAR * g1);
    store(out + 2 * to, near_even - near * NEAR * g1);
    store(out + 3 * to, far_even + far * FAR * g1);
    store(out + 4 * to, far_even - far * FAR * g1);
    store(out + 5 * to, g2);
}

INLINE void transform_products(const float *in, long from, float *out, long to) {
    Floats m[6];
    UNROLLED for (int i = 0; i < 6; i++) m[i] = load(in + i * from);
    Floats near_even = m[1] + m[2], near_odd = m[1] - m[2];
    Floats far_even = m[3] + m[4], far_odd = m[3] - m[4];
    store(out, m[0] + near_even + far_even);
    store(out + to, NEAR * near_odd + FAR * far_odd);
    store(out + 2 * to, NEAR2 * near_even + FAR2 * far_even);
    store(out + 3 * to, NEAR * NEAR2 * near_odd + (FAR * FAR2 * far_odd + m[5]));
}

typedef struct {
    Call *call;
    Window window, squares; // In `squares`, a pixel is a square and its patch is 6 x 6.
    const float *x, *weights, *bias;
    long nout;
    Epilogue epilogue;
    long count, band, parts; // A task has a band of the `count` squares, and a part of the outputs.
} Winograd;

// Planes lie a cache line more than their size apart, so that they do not evict each other.
typedef struct {
    float *data;
    long stride, step; // These are the distances between rows and between planes.
} Planes;

static Planes planes_of(long rows, long cols) {
    return (Planes){NULL, cols, round_up(rows * cols, 2 * LINE) + LINE};
}

// The inputs of each block of channels have planes of their own, which products read in order.
static void inputs_to_planes(const Winograd *job, long first, long count, Planes v) {
    const Window w = job->squares;
    long pitch = w.in_width * w.channels;
    float padded[PLANES * LANES], half[PLANES * LANES];
    for (Pixel p = pixel_at(&w, first); count--; advance(&w, &p), v.data += v.stride) {
        Overlap o = overlap_of(&w, p);
        bool whole = o.height == 6 && o.width == 6;
        if (!whole) memset(padded, 0, sizeof padded);
        for (long c = 0, n; (n = w.channels - c) > 0; c += LANES) {
            const float *in = job->x + o.offset + c;
            long down = pitch, across = w.channels;
            if (!whole || n < LANES) {
                for (long i = 0; i < o.height; i++)
                    for (long j = 0; j < o.width; j++)
                        store(padded + ((o.top + i) * 6 + o.left + j) * LANES,
                              load_n(in + i * down + j * across, n));
                in = padded, down = 6 * LANES, across = LANES;
            }
            UNROLLED for (int i = 0; i < 6; i++)
                transform_inputs(in + i * down, across, half + i * LANES, 6 * LANES, LANES);
            float *out = v.data + c / BLOCK_CHANNELS * PLANES * v.step + c % BLOCK_CHANNELS;
            UNROLLED for (int j = 0; j < 6; j++)
                transform_inputs(half + j * 6 * LANES, LANES, out + j * v.step, 6 * v.step, LANES);
        }
    }
}

static void weights_to_planes(const Winograd *job, long channel, long depth, long col, long cols,
                              Planes u) {
    long nout = job->nout, tap = job->window.channels * nout;
    const float *in = job->weights + channel * nout + col;
    float half[18 * LANES];
    for (; depth--; in += nout, u.data += u.stride) {
        UNROLLED for (int i = 0; i < 9; i++) __builtin_prefetch(in + i * tap + 4 * nout, 0, 2);
        for (long k = 0; k < TILE_COLS; k += LANES) {
            long n = max(cols - k, 0);
            UNROLLED for (int i = 0; i < 3; i++)
                transform_weights(in + 3 * i * tap + k, tap, half + i * LANES, 3 * LANES, n);
            UNROLLED for (int j = 0; j < 6; j++) transform_weights(
                half + j * 3 * LANES, LANES, u.data + j * u.step + k, 6 * u.step, LANES);
        }
    }
}

// The rows of a come from beyond the L2 cache, so each tile prefetches those of the next.
INLINE void multiply_rows(Matrix a, Matrix b, float *out, long depth, bool adds, int rows) {
    Floats sums[TILE_ROWS][TILE_VECTORS] = {0};
    const float *next = a.data + rows * a.row_stride;
    for (; depth >= 8; depth -= 8, next += 8 * rows) {
        UNROLLED for (int i = 0; i < 8 * rows; i += LINE) __builtin_prefetch(next + i);
        UNROLLED for (int i = 0; i < 8; i++) add_step(sums, &a, &b, rows, TILE_VECTORS, false);
    }
    ROLLED for (; depth; depth--) add_step(sums, &a, &b, rows, TILE_VECTORS, false);
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < TILE_VECTORS; j++, out += LANES) {
            store(out, adds ? load(out) + sums[i][j] : sums[i][j]);
        }
    }
}

// Columns past the last output are computed too, from zeros.
static void multiply_planes(Planes v, Planes u, Planes m, long count, long depth, bool adds) {
    for (long plane = 0; plane < PLANES; plane++) {
        Matrix b = row_major(u.data + plane * u.step, TILE_COLS);
        for (long row = 0, rows; row < count; row += rows) {
            rows = count - row == 8 ? 4 : min(TILE_ROWS, count - row);
            Matrix a = row_major(v.data + plane * v.step + row * v.stride, v.stride);
            float *out = m.data + plane * m.step + row * TILE_COLS;
            if (rows == TILE_ROWS)
                multiply_rows(a, b, out, depth, adds, TILE_ROWS);
            else if (rows == 4)
                multiply_rows(a, b, out, depth, adds, 4);
            else
                for (long i = 0; i < rows; i++)
                    multiply_rows(submatrix(a, i, 0), b, out + i * TILE_COLS, depth, adds, 1);
        }
    }
}

static void planes_to_outputs(const Winograd *job, long first, long count, long col, long cols,
                              Planes m) {
    const Window *w = &job->window;
    const Epilogue epilogue = job->epilogue;
    float half[24 * LANES], z[16 * LANES];
    for (Pixel p = pixel_at(&job->squares, first); count--;
         advance(&job->squares, &p), m.data += m.stride) {
        long height = min(4, w->out_height - 4 * p.row), width = min(4, w->out_width - 4 * p.col);
        long corner = (p.image * w->out_height + 4 * p.row) * w->out_width + 4 * p.col;
        for (long k = 0, n; (n = cols - k) > 0; k += LANES) {
            UNROLLED for (int i = 0; i < 6; i++) transform_products(
                m.data + 6 * i * m.step + k, m.step, half + i * LANES, 6 * LANES);
            UNROLLED for (int j = 0; j < 4; j++)
                transform_products(half + j * 6 * LANES, LANES, z + j * LANES, 4 * LANES);
            Floats bias = job->bias ? load_n(job->bias + col + k, n) : splat(0);
            for (long i = 0; i < height; i++)
                for (long j = 0; j < width; j++)
                    finish(&epilogue, load(z + (4 * i + j) * LANES) + bias,
                           (corner + i * w->out_width + j) * job->nout + col + k, col + k, n);
        }
    }
}

static void winograd_task(const Winograd *job, long band, long part) {
    long first = band * job->band, count = min(job->band, job->count - first);
    long channels = job->window.channels, width = min(round_up(channels, LANES), BLOCK_CHANNELS);
    Planes v = planes_of(count, width), u = planes_of(width, TILE_COLS);
    Planes m = planes_of(count, TILE_COLS);
    long blocks = ceil_div(channels, BLOCK_CHANNELS), panels = ceil_div(job->nout, TILE_COLS);
    u.data = scratch(job->call, KERNEL_SCRATCH, PLANES * (u.step + m.step + blocks * v.step));
    if (!u.data) return;
    m.data = u.data + PLANES * u.step;
    v.data = m.data + PLANES * m.step;
    inputs_to_planes(job, first, count, v);
    for (long i = part * panels / job->parts; i < (part + 1) * panels / job->parts; i++) {
        long col = i * TILE_COLS, cols = min(TILE_COLS, job->nout - col);
        Planes block = v;
        for (long c = 0; c < channels; c += BLOCK_CHANNELS, block.data += PLANES * v.step) {
            long depth = min(BLOCK_CHANNELS, channels - c);
            weights_to_planes(job, c, depth, col, cols, u);
            multiply_planes(block, u, m, count, depth, c > 0);
        }
        planes_to_outputs(job, first, count, col, cols, m);
    }
}

static void winograd_span(const void *job, Span span) {
    const Winograd *winograd = job;
    for (long i = span.begin; i < span.end; i++)
        winograd_task(winograd, i / winograd->parts, i % winograd->parts);
}

// The choice rests on one image's shape alone, so that an image's bits do not depend on its batch.
static bool suits_winograd(const Call *call, Window w, long nout) {
    long squares = ceil_div(w.out_height, 4) * ceil_div(w.out_width, 4);
    return w.height == 3 && w.width == 3 && w.down == 1 && w.across == 1 && w.dilation_down == 1 &&
           w.dilation_across == 1 && w.group == w.channels && !call->bfloat16 &&
           min(w.channels, nout) >= MIN_WINOGRAD_CHANNELS && squares > 1 &&
           6 * squares <= w.out_height * w.out_width;
}

// How the work is cut changes no sum, so the cuts may follow the number of threads.
static void winograd(Winograd job, long images) {
    Window *s = &job.squares;
    *s = job.window;
    s->height = s->width = 6;
    s->down = s->across = 4;
    s->out_height = ceil_div(s->out_height, 4);
    s->out_width = ceil_div(s->out_width, 4);
    if (!(job.count = images * s->out_height * s->out_width)) return;
    long threads = available_threads(job.call), bands = ceil_div(job.count, BAND_SQUARES);
    if (job.count >= threads * MIN_BAND_SQUARES) bands = round_up(bands, threads);
    job.band = round_up(ceil_div(job.count, bands), 2);
    bands = ceil_div(job.count, job.band);
    job.parts = bands % threads && bands < 4 * threads ? ceil_div(2 * threads, bands) : 1;
    job.parts = min(bands == 1 ? threads : job.parts, ceil_div(job.nout, TILE_COLS));
    parallel(job.call, winograd_span, &job, bands * job.parts, 1);
}
