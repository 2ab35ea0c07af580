// Convolution is a matrix product (im2col). Patches are unfolded in blocks that stay in the cache.
#include "depthwise.h"
#include "partial_sums.h"
#include "product.h"
#include "winograd.h"

enum { MIN_BLOCK_PIXELS = 192, BLOCK_FLOATS = 1 << 15 };

// A patch has `depth` values, and a pixel of the output has `nout`.
static long block_pixels(long depth, long nout) {
    return max(MIN_BLOCK_PIXELS, BLOCK_FLOATS / (depth + nout) / 12 * 12);
}

// A line of a patch is one run of memory, unless groups or dilation cut it into a run for each tap.
// `in` gets each run's offset in the images, `out` that in the patch, and `length` its length.
#define EACH_RUN(in, out, length, w, o)                                                            \
    for (long i = 0, cut = w.group < w.channels || w.dilation_across > 1,                          \
              length = (cut ? 1 : o.width) * w.group;                                              \
         i < o.height; i++)                                                                        \
        for (long in = o.offset + i * w.dilation_down * w.in_width * w.channels,                   \
                  out = ((o.top + i) * w.width + o.left) * w.group, end = out + o.width * w.group; \
             out < end; out += length, in += w.dilation_across * w.channels)

// Masked stores are slow, so this writes whole vectors, and fewer than LANES zeros past the end.
INLINE void copy_run(float *out, const float *in, long length) {
    if (length < LANES) return store(out, load_n(in, length));
    for (long j = 0; j < length - LANES; j += LANES) store(out + j, load(in + j));
    store(out + length - LANES, load(in + length - LANES));
}

// This copies the patches of `count` pixels into as many rows, which have room for those zeros.
static Matrix unfold(Window w, const float *x, long first, long count, float *patches) {
    long stride = w.height * w.width * w.group + LANES, step = w.across * w.channels;
    float *patch = patches;
    for (Pixel p = pixel_at(&w, first); count; advance(&w, &p)) {
        Overlap o = overlap_of(&w, p);
        long pixels = min(count, pixels_alike(&w, p, o));
        if (o.height < w.height || o.width < w.width)
            memset(patch, 0, pixels * stride * sizeof *patch);
        EACH_RUN(in, out, length, w, o) {
            for (long k = 0; k < pixels; k++)
                copy_run(patch + out + k * stride, x + in + k * step, length);
        }
        count -= pixels, p.col += pixels - 1, patch += pixels * stride;
    }
    return row_major(patches, stride);
}

// This is the gradient of `unfold`: it adds the rows to the pixels that they came from.
static void fold(Window w, const float *patch, long first, long count, float *dx) {
    long depth = w.height * w.width * w.group;
    for (Pixel p = pixel_at(&w, first); count--; advance(&w, &p), patch += depth) {
        Overlap o = overlap_of(&w, p);
        EACH_RUN(in, out, length, w, o) {
            for (long j = 0, n; (n = length - j) > 0; j += LANES)
                store_n(dx + in + j, load_n(dx + in + j, n) + load_n(patch + out + j, n), n);
        }
    }
}

static Error check_convolution(Array x, Array w, Array y, Array numbers, Window *window) {
    Error error = read_window(numbers, x, y, window);
    if (error) return error;
    REQUIRE(w.ndim == 4 && w.shape[0] == window->height && w.shape[1] == window->width);
    REQUIRE(w.size > 0 && x.cols % w.shape[2] == 0 && w.cols == y.cols);
    REQUIRE(w.cols % (x.cols / w.shape[2]) == 0);
    window->group = w.shape[2];
    return NULL;
}

static bool is_depthwise(Window w, long nout) {
    return w.group == 1 && w.channels == nout && nout > 1;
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
    const Epilogue *epilogue; // It is optional.
} ConvolveJob;

static void multiply_patches(const ConvolveJob *conv, long first, long pixels, float *z, float *y) {
    const Convolve *op = &conv->op;
    const Window w = conv->window;
    long depth = op->w.rows, nout = op->w.cols, width = nout * w.group / w.channels;
    float *patches = scratch(conv->call, KERNEL_SCRATCH, pixels * (depth + LANES));
    for (long c = 0, k = 0; patches && k < nout; c += w.group, k += width) {
        Product product = {
            .m = pixels,
            .n = width,
            .k = depth,
            .a = unfold(w, op->x.data + c, first, pixels, patches),
            .b = row_major(op->w.data + k, nout),
            .scale = 1,
            .addend = row_major(is_none(op->b) ? NULL : op->b.data + k, 0),
            .activation = op->activation,
            .z = z ? z + k : NULL,
            .y = y + k,
            .stride = nout,
        };
        multiply(conv->call, &product);
    }
}

static void convolve_span(const void *job, Span span) {
    const ConvolveJob *conv = job;
    const Convolve *op = &conv->op;
    long pixels = span.end - span.begin, nout = op->w.cols;
    float *y = op->y.data + span.begin * nout;
    float *z = is_none(op->z) ? NULL : op->z.data + span.begin * nout;
    if (is_depthwise(conv->window, nout)) {
        depthwise(conv->window, op->x.data, op->w.data, op->b.data, span.begin, pixels, z ? z : y);
        activate_block(op->activation, z ? z : y, y, 1, pixels * nout, 0);
    } else {
        multiply_patches(conv, span.begin, pixels, z, y);
    }
    if (!conv->epilogue) return;
    const Epilogue epilogue = *conv->epilogue;
    for (long at = span.begin * nout; at < span.end * nout; at += nout)
        for (long k = 0, n; (n = nout - k) > 0; k += LANES)
            finish(&epilogue, load_n(epilogue.y + at + k, n), at + k, k, n);
}

static Error check_convolve(ConvolveJob *job) {
    const Convolve op = job->op;
    Error error = check_convolution(op.x, op.w, op.y, op.window, &job->window);
    if (error) return error;
    REQUIRE(is_none(op.b) || is_vector(op.b, op.w.cols));
    REQUIRE(is_none(op.z) || same_shape(op.z, op.y));
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(disjoint(op.x, op.y) && disjoint(op.x, op.z));
    return NULL;
}

// No sum depends on the blocks, so they are made equal, and as many as the threads can share.
static void convolve_blocks(const ConvolveJob *job) {
    long pixels = job->op.y.rows, most = block_pixels(job->op.w.rows, job->op.w.cols);
    long blocks = ceil_div(pixels, most), threads = available_threads(job->call);
    if (blocks > 1) most = round_up(ceil_div(pixels, round_up(blocks, threads)), TILE_ROWS);
    parallel(job->call, convolve_span, job, pixels, most);
}

static Error convolve(Call *call, Convolve op) {
    ConvolveJob job = {.call = call, .op = op};
    Error error = check_convolve(&job);
    if (!error) convolve_blocks(&job);
    return error;
}

typedef struct {
    Array x, w, b, window, mean, variance, gain, bias;
    double epsilon;
    Array residual;
    int64_t activation;
    Array y;
} ConvolveNorm;

static Error convolve_norm(Call *call, ConvolveNorm op) {
    ConvolveJob job = {.call = call, .op = {op.x, op.w, op.b, op.window, .y = op.y}};
    Error error = check_convolve(&job);
    if (error) return error;
    long nout = op.w.cols;
    REQUIRE(is_vector(op.mean, nout) && is_vector(op.variance, nout));
    REQUIRE(is_vector(op.gain, nout) && is_vector(op.bias, nout));
    REQUIRE(is_none(op.residual) || (same_shape(op.residual, op.y) && disjoint(op.residual, op.y)));
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    float *scale = scratch(call, PREPACKED, nout + LANES);
    if (!scale) return NULL;
    for (long k = 0, n; (n = nout - k) > 0; k += LANES) {
        Floats std = vector_sqrt(load_n(op.variance.data + k, n) + (float)op.epsilon);
        store(scale + k, load_n(op.gain.data + k, n) / std);
    }
    Epilogue epilogue = {op.mean.data,     scale,         op.bias.data,
                         op.residual.data, op.activation, op.y.data};
    job.epilogue = &epilogue;
    if (suits_winograd(call, job.window, nout))
        winograd((Winograd){call, job.window, .x = op.x.data, op.w.data, op.b.data, nout, epilogue},
                 op.x.shape[0]);
    else
        convolve_blocks(&job);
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

// This adds the gradients of n pixels of the output, group by group.
static void add_gradients(const ConvolveGradJob *conv, const float *dz, long first, long n,
                          float *patches, float *dw) {
    const ConvolveGrad *op = &conv->op;
    const Window w = conv->window;
    long depth = op->w.rows, nout = op->w.cols, width = nout * w.group / w.channels;
    for (long c = 0, k = 0; k < nout; c += w.group, k += width) {
        if (!is_none(op->dw)) {
            Matrix x = unfold(w, op->x.data + c, first, n, patches);
            multiply(conv->call,
                     &(Product){depth, width, n, transposed(x), row_major(dz + k, nout), 1,
                                row_major(dw + k, nout), .y = dw + k, .stride = nout});
        }
        if (!is_none(op->dx)) {
            multiply(conv->call, &(Product){n, depth, width, row_major(dz + k, nout),
                                            transposed(row_major(op->w.data + k, nout)), 1,
                                            .y = patches, .stride = depth});
            fold(w, patches, first, n, op->dx.data + c);
        }
    }
}

// A span holds whole images, so that no two threads add to one pixel of dx.
static void convolve_grad_span(const void *job, Span span) {
    const ConvolveGradJob *conv = job;
    const ConvolveGrad *op = &conv->op;
    long depth = op->w.rows, nout = op->w.cols, per_image = op->dy.shape[1] * op->dy.shape[2];
    long end = span.end * per_image, pixels = end - span.begin * per_image;
    long block = ceil_div(pixels, max(1, pixels / block_pixels(depth, nout)));
    long room = round_up(block * nout, 16) + block * (depth + LANES);
    float *dz = scratch(conv->call, KERNEL_SCRATCH, room);
    if (!dz) return;
    float *patches = dz + round_up(block * nout, 16), *dw = zeroed_partial_sums(&conv->parts, span);
    if (!is_none(op->dx)) clear_images(&conv->window, op->dx.data, span);

    for (long first = span.begin * per_image, n; (n = min(block, end - first)) > 0; first += n) {
        ActivateGrad slopes = {.saved.data = op->saved.data + first * nout,
                               .dy.data = op->dy.data + first * nout,
                               .activation = op->activation,
                               .dz.data = dz};
        activate_grad_span(&slopes, (Span){.end = n * nout});
        if (!is_none(op->db)) add_rows(dz, n, nout, nout, dw + op->w.size);
        if (is_depthwise(conv->window, nout))
            depthwise_grad(conv->window, op->x.data, op->w.data, dz, first, n,
                           is_none(op->dw) ? NULL : dw, op->dx.data);
        else
            add_gradients(conv, dz, first, n, patches, dw);
    }
}

static Error convolve_grad(Call *call, ConvolveGrad op) {
    ConvolveGradJob job = {.call = call, .op = op};
    REQUIRE(!is_none(op.x) || (is_none(op.dw) && !is_none(op.dx)));
    Array in = is_none(op.x) ? op.dx : op.x;
    Error error = check_convolution(in, op.w, op.dy, op.window, &job.window);
    if (error) return error;
    REQUIRE(same_shape(op.saved, op.dy));
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(is_none(op.dw) || same_shape(op.dw, op.w));
    REQUIRE(is_none(op.db) || is_vector(op.db, op.w.cols));
    REQUIRE(is_none(op.dx) || same_shape(op.dx, in));
    REQUIRE(disjoint(op.dx, op.x) && disjoint(op.dx, op.dy) && disjoint(op.dx, op.saved));
    long images = in.shape[0], per_image = op.dy.shape[1] * op.dy.shape[2];
    long in_a_block = ceil_div(block_pixels(op.w.rows, op.w.cols), per_image);
    job.parts = plan_partial_sums(call, images, in_a_block, op.w.size + op.w.cols);
    if (!job.parts.sums) return NULL;
    const float *sums = reduce(call, &job.parts, convolve_grad_span, &job, images);
    copy_unless_none(op.dw, sums);
    copy_unless_none(op.db, sums + op.w.size);
    return NULL;
}

typedef struct {
    Array b, z;
} AddBias;

static void add_bias_span(const void *job, Span span) {
    const AddBias *op = job;
    for (long i = span.begin; i < span.end; i++)
        for (long j = 0; j < op->b.size; j++) op->z.data[i * op->b.size + j] += op->b.data[j];
}

static Error add_bias(Call *call, AddBias op) {
    REQUIRE(is_vector(op.b, op.z.cols) && disjoint(op.b, op.z));
    parallel(call, add_bias_span, &op, op.z.rows, grain_for(op.z.cols));
    return NULL;
}

typedef struct {
    Array dz, db;
} AddBiasGrad;

typedef struct {
    Array dz;
    PartialSums parts;
} AddBiasGradJob;

static void add_bias_grad_span(const void *job, Span span) {
    const AddBiasGradJob *sums = job;
    add_rows(sums->dz.data + span.begin * sums->dz.cols, span.end - span.begin, sums->dz.cols,
             sums->dz.cols, zeroed_partial_sums(&sums->parts, span));
}

static Error add_bias_grad(Call *call, AddBiasGrad op) {
    long rows = op.dz.rows, cols = op.dz.cols;
    REQUIRE(is_vector(op.db, cols));
    AddBiasGradJob job = {op.dz, plan_partial_sums(call, rows, grain_for(cols), cols)};
    if (job.parts.sums)
        copy_unless_none(op.db, reduce(call, &job.parts, add_bias_grad_span, &job, rows));
    return NULL;
}
