// These kernels take one step of a learning rule, in place.
#include "vector.h"

typedef struct {
    Array g, w;
    double clip_value;
    Array squares;
    double clip_norm, weight_decay;
    Array out;
} Adjust;

static void adjust_span(const void *job, Span span) {
    const Adjust op = *(const Adjust *)job;
    double total = 0;
    for (long i = 0; i < op.squares.size; i++) total += op.squares.doubles[i];
    float factor = sqrt(total) > op.clip_norm ? op.clip_norm / sqrt(total) : 1;
    float limit = op.clip_value, decay = op.weight_decay;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats g = load_n(op.g.data + i, n);
        g = factor * where(g > limit, splat(limit), where(g < -limit, splat(-limit), g));
        store_n(op.out.data + i, decay ? g + decay * load_n(op.w.data + i, n) : g, n);
    }
}

static Error adjust(Call *call, Adjust op) {
    REQUIRE(same_shape(op.g, op.w) && same_shape(op.g, op.out));
    parallel(call, adjust_span, &op, op.g.size, grain_for(1));
    return NULL;
}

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
    double rate, weight_decay, beta1, beta2, power1, power2, epsilon;
    int64_t nesterov;
} Adam;

static void adam_span(const void *job, Span span) {
    const Adam op = *(const Adam *)job;
    float decay_factor = 1 - op.rate * op.weight_decay;
    float alpha = op.rate * sqrt(1 - op.power2) / (1 - op.power1);
    float beta1 = op.beta1, beta2 = op.beta2, epsilon = op.epsilon;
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

typedef struct {
    Array w, g, r;
    double rate, decay, gain, epsilon;
} RmsProp;

static void rms_prop_span(const void *job, Span span) {
    const RmsProp op = *(const RmsProp *)job;
    float rate = op.rate, decay = op.decay, gain = op.gain, epsilon = op.epsilon;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats g = load_n(op.g.data + i, n);
        Floats r = decay * load_n(op.r.data + i, n) + gain * g * g;
        store_n(op.r.data + i, r, n);
        store_n(op.w.data + i, load_n(op.w.data + i, n) - rate * g / (vector_sqrt(r) + epsilon), n);
    }
}

static Error rms_prop(Call *call, RmsProp op) {
    REQUIRE(same_shape(op.w, op.g) && same_shape(op.w, op.r));
    parallel(call, rms_prop_span, &op, op.w.size, grain_for(1));
    return NULL;
}

typedef struct {
    Array w, g, r, s;
    double rate, decay, epsilon;
} AdaDelta;

static void adadelta_span(const void *job, Span span) {
    const AdaDelta op = *(const AdaDelta *)job;
    float rate = op.rate, rest = 1 - op.decay, epsilon = op.epsilon;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats g = load_n(op.g.data + i, n);
        Floats r = load_n(op.r.data + i, n), s = load_n(op.s.data + i, n);
        r += rest * (g * g - r);
        Floats d = g * vector_sqrt((s + epsilon) / (r + epsilon));
        store_n(op.r.data + i, r, n);
        store_n(op.s.data + i, s + rest * (d * d - s), n);
        store_n(op.w.data + i, load_n(op.w.data + i, n) - rate * d, n);
    }
}

static Error adadelta(Call *call, AdaDelta op) {
    REQUIRE(same_shape(op.w, op.g) && same_shape(op.w, op.r) && same_shape(op.w, op.s));
    parallel(call, adadelta_span, &op, op.w.size, grain_for(1));
    return NULL;
}

typedef struct {
    Array w, g, m;
    double rate, weight_decay, beta1, beta2;
} Lion;

static void lion_span(const void *job, Span span) {
    const Lion op = *(const Lion *)job;
    float rate = op.rate, decay_factor = 1 - op.rate * op.weight_decay, beta1 = op.beta1;
    float rest1 = 1 - op.beta1, rest2 = 1 - op.beta2;
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) {
        Floats g = load_n(op.g.data + i, n), m = load_n(op.m.data + i, n);
        Floats mean = beta1 * m + rest1 * g; // Zero and NaN are their own signs.
        Floats sign = where(mean > 0, splat(1), where(mean < 0, splat(-1), mean));
        store_n(op.w.data + i, decay_factor * load_n(op.w.data + i, n) - rate * sign, n);
        store_n(op.m.data + i, m + rest2 * (g - m), n);
    }
}

static Error lion(Call *call, Lion op) {
    REQUIRE(same_shape(op.w, op.g) && same_shape(op.w, op.m));
    parallel(call, lion_span, &op, op.w.size, grain_for(1));
    return NULL;
}
