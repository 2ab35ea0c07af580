// These kernels take one step of a learning rule, in place.
#include "vector.h"

typedef struct {
    Array w, g, s;
    double rate, momentum;
    int64_t nesterov;
} Sgd;

static void sgd_span(const void *job, Span span) {
    const Sgd op = *(const Sgd *)job;
    float rate = op.rate, momentum = op.momentum;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats step = load_n(op.g.data + i, n);
        if (!is_none(op.s)) {
            Floats s = momentum * load_n(op.s.data + i, n) + step;
            store_n(op.s.data + i, s, n);
            step = op.nesterov ? step + momentum * s : s;
        }
        store_n(op.w.data + i, load_n(op.w.data + i, n) - rate * step, n);
    }
}

static Error sgd(Call *call, Sgd op) {
    REQUIRE(same_shape(op.w, op.g) && (is_none(op.s) || same_shape(op.w, op.s)));
    parallel(call, sgd_span, &op, op.w.size, grain_for(1));
    return NULL;
}

typedef struct {
    Array w, g, m, v;
    double decay_factor, alpha, beta1, beta2, epsilon;
    int64_t nesterov;
} Adam;

static void adam_span(const void *job, Span span) {
    const Adam op = *(const Adam *)job;
    float decay_factor = op.decay_factor, alpha = op.alpha, beta1 = op.beta1, beta2 = op.beta2,
          epsilon = op.epsilon;
    float rest1 = 1 - op.beta1, rest2 = 1 - op.beta2;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats g = load_n(op.g.data + i, n);
        Floats m = beta1 * load_n(op.m.data + i, n) + rest1 * g;
        Floats v = beta2 * load_n(op.v.data + i, n) + rest2 * g * g;
        Floats step =
            alpha * (op.nesterov ? beta1 * m + rest1 * g : m) / (vector_sqrt(v) + epsilon);
        store_n(op.m.data + i, m, n);
        store_n(op.v.data + i, v, n);
        store_n(op.w.data + i, decay_factor * load_n(op.w.data + i, n) - step, n);
    }
}

static Error adam(Call *call, Adam op) {
    REQUIRE(same_shape(op.w, op.g) && same_shape(op.w, op.m) && same_shape(op.w, op.v));
    parallel(call, adam_span, &op, op.w.size, grain_for(1));
    return NULL;
}
