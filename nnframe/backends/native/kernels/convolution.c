// Convolution is a matrix product (im2col). Patches are unfolded in blocks that stay in the cache.
#include "partial_sums.h"
#include "product.h"
#include "window.h"

enum { MIN_BLOCK_PIXELS = 192, BLOCK_FLOATS = 1 << 15 };

// A patch has `depth` values, and a pixel of the output has `nout`.
static long block_pixels(long depth, long nout) {
    return max(MIN_BLOCK_PIXELS, BLOCK_FLOATS / (depth + nout) / 12 * 12);
}

// This copies the patches of `count` pixels into as many rows.
static void unfold(Window w, const float *x, long first, long count, float *patch) {
    long line = w.width * w.channels, pitch = w.in_width * w.channels;
    for (Pixel p = pixel_at(&w, first); count--; advance(&w, &p), patch += w.height * line) {
        Overlap o = overlap_of(&w, p);
        if (o.height < w.height || o.width < w.width)
            memset(patch, 0, w.height * line * sizeof *patch);
        const float *in = x + o.offset;
        float *out = patch + o.top * line + o.left * w.channels;
        for (long i = 0; i < o.height; i++, in += pitch, out += line)
            for (long j = 0, n; (n = o.width * w.channels - j) > 0; j += LANES)
                store_n(out + j, load_n(in + j, n), n);
    }
}

// This is the gradient of `unfold`: it adds the rows to the pixels that they came from.
static void fold(Window w, const float *patch, long first, long count, float *dx) {
    long line = w.width * w.channels, pitch = w.in_width * w.channels;
    for (Pixel p = pixel_at(&w, first); count--; advance(&w, &p), patch += w.height * line) {
        Overlap o = overlap_of(&w, p);
        const float *in = patch + o.top * line + o.left * w.channels;
        float *out = dx + o.offset;
        for (long i = 0; i < o.height; i++, in += line, out += pitch)
            for (long j = 0, n; (n = o.width * w.channels - j) > 0; j += LANES)
                store_n(out + j, load_n(out + j, n) + load_n(in + j, n), n);
    }
}

static Error check_convolution(Array x, Array w, Array y, Array numbers, Window *window) {
    Error error = read_window(numbers, x, y, window);
    if (error) return error;
    REQUIRE(w.ndim == 4 && w.shape[0] == window->height && w.shape[1] == window->width);
    REQUIRE(w.shape[2] == x.cols && w.cols == y.cols && w.cols > 0);
    return NULL;
}

typedef struct {
    Array x, w, b, window;
    int64_t activation;
    Array z, y;
} Convolve;

typedef struct {
    Call *call;
    Convolve op;
    Window window;
} ConvolveJob;

static void convolve_span(const void *job, Span span) {
    const ConvolveJob *conv = job;
    const Convolve *op = &conv->op;
    long pixels = span.end - span.begin, depth = op->w.rows, nout = op->w.cols;
    float *patches = scratch(conv->call, KERNEL_SCRATCH, pixels * depth);
    if (!patches) return;
    unfold(conv->window, op->x.data, span.begin, pixels, patches);
    Product product = {
        .m = pixels,
        .n = nout,
        .k = depth,
        .a = row_major(patches, depth),
        .b = row_major(op->w.data, nout),
        .scale = 1,
        .addend = row_major(op->b.data, 0),
        .activation = op->activation,
        .z = is_none(op->z) ? NULL : op->z.data + span.begin * nout,
        .y = op->y.data + span.begin * nout,
        .stride = nout,
    };
    multiply(conv->call, &product);
}

static Error convolve(Call *call, Convolve op) {
    ConvolveJob job = {.call = call, .op = op};
    Error error = check_convolution(op.x, op.w, op.y, op.window, &job.window);
    if (error) return error;
    REQUIRE(is_none(op.b) || is_vector(op.b, op.w.cols));
    REQUIRE(is_none(op.z) || same_shape(op.z, op.y));
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(disjoint(op.x, op.y) && disjoint(op.x, op.z));
    parallel(call, convolve_span, &job, op.y.rows, block_pixels(op.w.rows, op.w.cols));
    return NULL;
}

typedef struct {
    Array x, w, saved, dy, window;
    int64_t activation;
    Array dw, db, dx;
} ConvolveGrad;

typedef struct {
    Call *call;
    ConvolveGrad op;
    Window window;
    PartialSums parts; // Each holds dw, then db.
} ConvolveGradJob;

static void add_rows(const float *rows, long count, long width, float *sums) {
    for (long j = 0, n; (n = width - j) > 0; j += LANES) {
        Floats sum = {0};
        for (long i = 0; i < count; i++) sum += load_n(rows + i * width + j, n);
        store_n(sums + j, load_n(sums + j, n) + sum, n);
    }
}

// A span holds whole images, so that no two threads add to one pixel of dx.
static void convolve_grad_span(const void *job, Span span) {
    const ConvolveGradJob *conv = job;
    const ConvolveGrad *op = &conv->op;
    long depth = op->w.rows, nout = op->w.cols, block = block_pixels(depth, nout);
    long per_image = op->dy.shape[1] * op->dy.shape[2], end = span.end * per_image;
    float *dz = scratch(conv->call, KERNEL_SCRATCH, round_up(block * nout, 16) + block * depth);
    if (!dz) return;
    float *patches = dz + round_up(block * nout, 16), *dw = zeroed_partial_sums(&conv->parts, span);
    if (!is_none(op->dx)) clear_images(&conv->window, op->dx.data, span);

    for (long first = span.begin * per_image, n; (n = min(block, end - first)) > 0; first += n) {
        ActivateGrad slopes = {.saved.data = op->saved.data + first * nout,
                               .dy.data = op->dy.data + first * nout,
                               .activation = op->activation,
                               .dz.data = dz};
        activate_grad_span(&slopes, (Span){.end = n * nout});
        if (!is_none(op->db)) add_rows(dz, n, nout, dw + op->w.size);
        if (!is_none(op->dw)) {
            unfold(conv->window, op->x.data, first, n, patches);
            multiply(conv->call, &(Product){depth, nout, n, transposed(row_major(patches, depth)),
                                            row_major(dz, nout), 1, row_major(dw, nout), .y = dw,
                                            .stride = nout});
        }
        if (!is_none(op->dx)) {
            multiply(conv->call, &(Product){n, depth, nout, row_major(dz, nout),
                                            transposed(row_major(op->w.data, nout)), 1,
                                            .y = patches, .stride = depth});
            fold(conv->window, patches, first, n, op->dx.data);
        }
    }
}

static Error convolve_grad(Call *call, ConvolveGrad op) {
    ConvolveGradJob job = {.call = call, .op = op};
    Error error = check_convolution(op.x, op.w, op.dy, op.window, &job.window);
    if (error) return error;
    REQUIRE(same_shape(op.saved, op.dy));
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(is_none(op.dw) || same_shape(op.dw, op.w));
    REQUIRE(is_none(op.db) || is_vector(op.db, op.w.cols));
    REQUIRE(is_none(op.dx) || same_shape(op.dx, op.x));
    REQUIRE(disjoint(op.dx, op.x) && disjoint(op.dx, op.dy) && disjoint(op.dx, op.saved));
    long images = op.x.shape[0], per_image = op.dy.shape[1] * op.dy.shape[2];
    long in_a_block = ceil_div(block_pixels(op.w.rows, op.w.cols), per_image);
    job.parts = plan_partial_sums(call, images, in_a_block, op.w.size + op.w.cols);
    if (!job.parts.sums) return NULL;
    const float *sums = reduce(call, &job.parts, convolve_grad_span, &job, images);
    copy_unless_none(op.dw, sums);
    copy_unless_none(op.db, sums + op.w.size);
    return NULL;
}
