// This kernel is dropout alone.
#include "dropout.h"

typedef struct {
    Array x;
    double rate;
    Array seed, y;
} Dropout;

static void dropout_span(const void *job, Span span) {
    const Dropout *op = job;
    drop_out(mask_for(op->rate, op->seed), op->x.data, op->y.data, span.begin, span.end);
}

static Error dropout(Call *call, Dropout op) {
    REQUIRE(same_shape(op.x, op.y));
    REQUIRE(is_mask(op.rate, op.seed));
    parallel(call, dropout_span, &op, op.x.size, grain_for(1));
    return NULL;
}
