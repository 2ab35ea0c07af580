// Convolution and pooling share this view of a batch of images as patches.
#pragma once

#include "vector.h"

enum { MAX_EXTENT = 1 << 30 }; // The product of any two fits in a long.

typedef struct {
    int64_t height, width, down, across, top, left; // numpy_ops/images.py defines these.
    long in_height, in_width, channels, out_height, out_width;
    int64_t dilation_down, dilation_across;
    long group; // A convolution's output sees this many channels.
} Window;

// Every patch must overlap the image. Only a dilated one may still miss its pixels.
static Error read_window(Array numbers, Array in, Array out, Window *w) {
    REQUIRE(is_vector(numbers, 6) || is_vector(numbers, 8));
    REQUIRE(in.ndim == 4 && out.ndim == 4 && in.shape[0] == out.shape[0] && in.cols > 0);
    const int64_t *n = numbers.integers;
    bool dilated = numbers.size == 8;
    *w = (Window){n[0],
                  n[1],
                  n[2],
                  n[3],
                  n[4],
                  n[5],
                  .in_height = in.shape[1],
                  in.shape[2],
                  in.cols,
                  out.shape[1],
                  out.shape[2],
                  dilated ? n[6] : 1,
                  dilated ? n[7] : 1,
                  in.cols};
    REQUIRE(w->dilation_down > 0 && w->dilation_down < MAX_EXTENT);
    REQUIRE(w->dilation_across > 0 && w->dilation_across < MAX_EXTENT);
    REQUIRE(w->height > 0 && w->height < MAX_EXTENT && w->width > 0 && w->width < MAX_EXTENT);
    REQUIRE(w->top >= 0 && w->top <= (w->height - 1) * w->dilation_down);
    REQUIRE(w->left >= 0 && w->left <= (w->width - 1) * w->dilation_across);
    REQUIRE(w->down > 0 && w->down < MAX_EXTENT && w->across > 0 && w->across < MAX_EXTENT);
    REQUIRE(w->in_height > 0 && w->out_height > 0 && w->out_height < MAX_EXTENT);
    REQUIRE(w->in_width > 0 && w->out_width > 0 && w->out_width < MAX_EXTENT);
    REQUIRE((w->out_height - 1) * w->down - w->top < w->in_height);
    REQUIRE((w->out_width - 1) * w->across - w->left < w->in_width);
    return NULL;
}

// A Pixel is a position in the output.
typedef struct {
    long image, row, col;
} Pixel;

INLINE Pixel pixel_at(const Window *w, long index) {
    long line = index / w->out_width;
    return (Pixel){line / w->out_height, line % w->out_height, index % w->out_width};
}

INLINE void advance(const Window *w, Pixel *p) {
    if (++p->col < w->out_width) return;
    p->col = 0;
    if (++p->row < w->out_height) return;
    p->row = 0;
    p->image++;
}

// An Overlap is the part of a pixel's patch that is not padding.
typedef struct {
    long top, left, height, width; // These are relative to the patch.
    long offset;                   // Its first value is here in the input.
} Overlap;

// This is how many taps, `dilation` apart, lie before the distance.
INLINE long taps_within(long distance, long dilation) {
    return dilation == 1 ? distance : ceil_div(distance, dilation);
}

INLINE Overlap overlap_of(const Window *w, Pixel p) {
    long row = p.row * w->down - w->top, col = p.col * w->across - w->left;
    long top = taps_within(max(-row, 0), w->dilation_down);
    long left = taps_within(max(-col, 0), w->dilation_across);
    long line = p.image * w->in_height + row + top * w->dilation_down;
    return (Overlap){
        top,
        left,
        min(w->height, taps_within(w->in_height - row, w->dilation_down)) - top,
        min(w->width, taps_within(w->in_width - col, w->dilation_across)) - left,
        (line * w->in_width + col + left * w->dilation_across) * w->channels,
    };
}

// This counts the pixels, from p along its line, whose overlaps differ from p's only in offset.
INLINE long pixels_alike(const Window *w, Pixel p, Overlap o) {
    if (o.width < w->width) return 1;
    long last = (w->in_width - 1 + w->left - (w->width - 1) * w->dilation_across) / w->across;
    return min(last + 1, w->out_width) - p.col;
}

// Gradients for the input are added up patch by patch, so they start at zero.
static void clear_images(const Window *w, float *images, Span span) {
    long size = w->in_height * w->in_width * w->channels;
    memset(images + span.begin * size, 0, (span.end - span.begin) * size * sizeof *images);
}
