// These kernels compute the activations and their derivatives.
#include "activations.h"
#include "functions.h"

static const float LEAK = 0.01f, SELU_ALPHA = 1.67326324f, SELU_SCALE = 1.05070099f;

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

static void activate_grad_span(const void *job, Span span) {
    const ActivateGrad *op = job;
    const float *saved = op->saved.data, *dy = op->dy.data;
    float *dz = op->dz.data;
#define BACKWARD(constant)                                           \
    for (long i = span.begin, n; (n = span.end - i) > 0; i += LANES) \
    store_n(dz + i, load_n(dy + i, n) * slope_of(constant, load_n(saved + i, n)), n)
    SPECIALIZE(op->activation, BACKWARD)
}

static Error activate_grad(Call *call, ActivateGrad op) {
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(same_shape(op.saved, op.dy) && same_shape(op.dy, op.dz));
    parallel(call, activate_grad_span, &op, op.dy.size, grain_for(1));
    return NULL;
}
