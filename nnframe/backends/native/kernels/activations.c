// These kernels compute the activations and their derivatives.
#include "activations.h"
#include "functions.h"

static const float LEAK = 0.01f, SELU_ALPHA = 1.67326324f, SELU_SCALE = 1.05070099f;
static const float GELU_SCALE = 1.59576912f, GELU_CUBIC = 0.044715f;

INLINE Floats elu(Floats z, float alpha) {
    return clamp_min(z, splat(0)) + alpha * vector_expm1(clamp_max(z, splat(0)));
}

// With e = exp(z) and n = e (e + 2), tanh(softplus(z)) = n / (n + 2), which is 1 well before 20.
INLINE Floats mish(Floats z) {
    Floats e = vector_exp(clamp_max(z, splat(20))), n = e * (e + 2);
    return z * (n / (n + 2));
}

INLINE Floats mish_slope(Floats z) {
    z = clamp_max(z, splat(20));
    Floats e = vector_exp(z), n = e * (e + 2), inverse = 1 / (n + 2);
    return (n + 4 * e * (e + 1) * z * inverse) * inverse;
}

// This is (1 + tanh(u)) / 2, as a sigmoid of 2u.
INLINE Floats gelu_tanh_gate(Floats z) {
    return sigmoid(z * POLYNOMIAL(z * z, GELU_SCALE * GELU_CUBIC, GELU_SCALE));
}

INLINE Floats gelu_tanh_slope(Floats z) {
    z = clamp_max(clamp_min(z, splat(-40)), splat(40));
    Floats gate = gelu_tanh_gate(z);
    return gate +
           gate * (1 - gate) * z * POLYNOMIAL(z * z, 3 * GELU_SCALE * GELU_CUBIC, GELU_SCALE);
}

INLINE Floats activation_of(Activation activation, Floats z) {
    switch (activation) {
    case RELU: return clamp_min(z, splat(0));
    case LEAKY_RELU: return clamp_min(z, LEAK * z);
    case TANH: return vector_tanh(z);
    case SIGMOID: return sigmoid(z);
    case ELU: return elu(z, 1);
    case SELU: return SELU_SCALE * elu(z, SELU_ALPHA);
    case GELU: return z * normal_cdf(z);
    case SILU: return z * sigmoid(z);
    case MISH: return mish(z);
    case SOFTPLUS: return clamp_min(z, splat(0)) + vector_log1p(vector_exp(-vector_abs(z)));
    case GELU_TANH: return z * gelu_tanh_gate(z);
    default: return z;
    }
}

// s is what the forward pass saved: its output up to SELU, and its input from GELU on.
INLINE Floats slope_of(Activation activation, Floats s) {
    switch (activation) {
    case RELU: return where(s > 0, splat(1), splat(0));
    case LEAKY_RELU: return where(s > 0, splat(1), splat(LEAK));
    case TANH: return 1 - s * s;
    case SIGMOID: return s * (1 - s);
    case ELU: return where(s > 0, splat(1), s + 1);
    case SELU: return where(s > 0, splat(SELU_SCALE), s + SELU_SCALE * SELU_ALPHA);
    case GELU: return normal_cdf(s) + s * vector_exp(-0.5f * s * s) * 0.398942280f;
    case SILU: return sigmoid(s) * (1 + s * (1 - sigmoid(s)));
    case MISH: return mish_slope(s);
    case SOFTPLUS: return sigmoid(s);
    case GELU_TANH: return gelu_tanh_slope(s);
    default: return splat(1);
    }
}

// LOOP gets the activation as a constant, so that no loop has a switch inside.
#define SPECIALIZE(activation, LOOP)          \
    switch (activation) {                     \
    case RELU: LOOP(RELU); break;             \
    case LEAKY_RELU: LOOP(LEAKY_RELU); break; \
    case TANH: LOOP(TANH); break;             \
    case SIGMOID: LOOP(SIGMOID); break;       \
    case ELU: LOOP(ELU); break;               \
    case SELU: LOOP(SELU); break;             \
    case GELU: LOOP(GELU); break;             \
    case SILU: LOOP(SILU); break;             \
    case MISH: LOOP(MISH); break;             \
    case SOFTPLUS: LOOP(SOFTPLUS); break;     \
    case GELU_TANH: LOOP(GELU_TANH); break;   \
    default: LOOP(LINEAR);                    \
    }

static void activate_block(Activation activation, const float *z, float *y, long rows, long cols,
                           long stride) {
#define FORWARD(constant)                                           \
    for (long row = 0; row < rows; row++, z += stride, y += stride) \
        for (long i = 0; i < cols; i += LANES)                      \
    store_n(y + i, activation_of(constant, load_n(z + i, cols - i)), cols - i)
    SPECIALIZE(activation, FORWARD)
}

typedef struct {
    Array z;
    int64_t activation;
    Array y;
} Activate;

static void activate_span(const void *job, Span span) {
    const Activate *op = job;
    activate_block(op->activation, op->z.data + span.begin, op->y.data + span.begin, 1,
                   span.end - span.begin, 0);
}

static Error activate(Call *call, Activate op) {
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(same_shape(op.z, op.y));
    parallel(call, activate_span, &op, op.z.size, grain_for(1));
    return NULL;
}

typedef struct {
    Array saved, dy;
    int64_t activation;
    Array dz;
} ActivateGrad;

static void multiply_by_slope(Activation activation, const float *saved, const float *dy, float *dz,
                              long count) {
#define BACKWARD(constant)                               \
    for (long i = 0, n; (n = count - i) > 0; i += LANES) \
    store_n(dz + i, load_n(dy + i, n) * slope_of(constant, load_n(saved + i, n)), n)
    SPECIALIZE(activation, BACKWARD)
}

static void activate_grad_span(const void *job, Span span) {
    const ActivateGrad *op = job;
    multiply_by_slope(op->activation, op->saved.data + span.begin, op->dy.data + span.begin,
                      op->dz.data + span.begin, span.end - span.begin);
}

static Error activate_grad(Call *call, ActivateGrad op) {
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(same_shape(op.saved, op.dy) && same_shape(op.dy, op.dz));
    parallel(call, activate_grad_span, &op, op.dy.size, grain_for(1));
    return NULL;
}

typedef struct {
    Array z;
    int64_t activation;
    Array y;
} Gate;

static void gate_span(const void *job, Span span) {
    const Gate op = *(const Gate *)job;
    long cols = op.y.cols;
    for (long row = span.begin; row < span.end; row++) {
        const float *a = op.z.data + 2 * row * cols, *b = a + cols;
        float *y = op.y.data + row * cols;
        activate_block(op.activation, a, y, 1, cols, 0);
        for (long j = 0, n; (n = cols - j) > 0; j += LANES)
            store_n(y + j, load_n(y + j, n) * load_n(b + j, n), n);
    }
}

static Error gate(Call *call, Gate op) {
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(is_matrix(op.z, op.y.rows, 2 * op.y.cols) && disjoint(op.z, op.y));
    parallel(call, gate_span, &op, op.y.rows, grain_for(op.y.cols));
    return NULL;
}

typedef struct {
    Array z, dy;
    int64_t activation;
    Array dz;
} GateGrad;

static void gate_grad_span(const void *job, Span span) {
    const GateGrad op = *(const GateGrad *)job;
    long cols = op.dy.cols;
    for (long row = span.begin; row < span.end; row++) {
        const float *a = op.z.data + 2 * row * cols, *b = a + cols, *dy = op.dy.data + row * cols;
        float *da = op.dz.data + 2 * row * cols, *db = da + cols;
        activate_block(op.activation, a, db, 1, cols, 0);
        multiply_by_slope(op.activation, op.activation < GELU ? db : a, dy, da, cols);
        for (long j = 0, n; (n = cols - j) > 0; j += LANES) {
            store_n(da + j, load_n(da + j, n) * load_n(b + j, n), n);
            store_n(db + j, load_n(db + j, n) * load_n(dy + j, n), n);
        }
    }
}

static Error gate_grad(Call *call, GateGrad op) {
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(is_matrix(op.z, op.dy.rows, 2 * op.dy.cols) && same_shape(op.z, op.dz));
    REQUIRE(disjoint(op.z, op.dz) && disjoint(op.dy, op.dz));
    parallel(call, gate_grad_span, &op, op.dy.rows, grain_for(op.dy.cols));
    return NULL;
}
