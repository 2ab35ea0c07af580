// This table lists the native ops. To add one, write it in kernels/, include that file in
// kernels.c, and give it a line here. tests/backends/test_op_table.py checks each line against its
// struct.
//
// A line has the op's name, the struct of its arguments, and a letter for each of its fields:
//   f  a float32 Array    l  an int64 Array    b  a uint8 Array    a  an Array of any one dtype
//   w  a float64 Array    i  an int64_t        d  a double
// A capital is an array that the op writes. "?" follows an array that may be None, whose data is
// then NULL. A final "=" returns call->result.
#pragma once

#include "call.h"

#define EACH_OP(OP)                                                \
    OP(activate, Activate, "f i F")                                \
    OP(activate_grad, ActivateGrad, "f f i F")                     \
    OP(adadelta, AdaDelta, "F f F F d d d")                        \
    OP(adam, Adam, "F f F F d d d d d d d i")                      \
    OP(add, Add, "f f F")                                          \
    OP(add_norm, AddNorm, "F f f f? d i d l F")                    \
    OP(add_norm_grad, NormGrad, "f f f f? i d i d l F? F? F F?")   \
    OP(adjust, Adjust, "f f d w? d d F")                           \
    OP(attend, Attend, "f f l i i i d l F")                        \
    OP(attend_grad, AttendGrad, "f f l f i i i d l F F")           \
    OP(add_bias, AddBias, "f F")                                   \
    OP(add_bias_grad, AddBiasGrad, "f F")                          \
    OP(average_pool, Pool, "f l F")                                \
    OP(average_pool_grad, AveragePoolGrad, "f l F")                \
    OP(average_real_steps, AverageRealSteps, "f b F")              \
    OP(average_real_steps_grad, AverageRealStepsGrad, "f b F")     \
    OP(average_steps, AverageSteps, "l f F F")                     \
    OP(batch_norm, BatchNorm, "f f f f f d F")                     \
    OP(batch_norm_grad, BatchNormGrad, "f f f f f d i F? F? F?")   \
    OP(convolve, Convolve, "f f f? l i F? F")                      \
    OP(convolve_grad, ConvolveGrad, "f? f f f l i F? F? F?")       \
    OP(convolve_norm, ConvolveNorm, "f f f? l f f f f d f? i F")   \
    OP(copy_columns, CopyColumns, "f i i i F")                     \
    OP(dense, Dense, "f f f? i d F? F")                            \
    OP(dense_grad, DenseGrad, "f f f d F? F? F?")                  \
    OP(dot, Dot, "f f =")                                          \
    OP(dot_columns, DotColumns, "f f F")                           \
    OP(dropout, Dropout, "f d l F")                                \
    OP(elementwise_loss, ElementwiseLoss, "f f i d F F")           \
    OP(embed_bags, EmbedBags, "l f f F")                           \
    OP(embed_bags_grad, EmbedBagsGrad, "l f f F")                  \
    OP(embed_columns, EmbedColumns, "f l l l f L F")               \
    OP(embed_columns_grad, EmbedColumnsGrad, "f l F F?")           \
    OP(gate, Gate, "f i F")                                        \
    OP(gate_grad, GateGrad, "f f i F")                             \
    OP(gather, Gather, "a l A")                                    \
    OP(gather_scaled, GatherScaled, "b l d F")                     \
    OP(layer_norm, LayerNorm, "f f f? d i F")                      \
    OP(layer_norm_grad, LayerNormGrad, "f f f d i F? F? F?")       \
    OP(lion, Lion, "F f F d d d d")                                \
    OP(max_pool, Pool, "f l F")                                    \
    OP(max_pool_grad, MaxPoolGrad, "f f l F")                      \
    OP(moments, Moments, "f F F")                                  \
    OP(narrow, Narrow, "f i F =")                                  \
    OP(narrow_dense, NarrowDense, "f f f? i d F")                  \
    OP(nonzero_steps, NonzeroSteps, "f B")                         \
    OP(recur, Recur, "f f f f f? b i F? F? F")                     \
    OP(recur_grad, RecurGrad, "f b f f f i F F?")                  \
    OP(piecewise_linear, PiecewiseLinear, "f l f f F F")           \
    OP(piecewise_linear_grad, PiecewiseLinearGrad, "f f i F")      \
    OP(rms_prop, RmsProp, "F f F d d d d")                         \
    OP(rotate, Rotate, "l f i i F")                                \
    OP(put_steps, MoveSteps, "f l F")                              \
    OP(round_to_half, RoundToHalf, "f F")                          \
    OP(scale_columns, ScaleColumns, "f f F")                       \
    OP(scale_rows, ScaleRows, "f f F")                             \
    OP(sgd, Sgd, "F f F? d d i")                                   \
    OP(softmax_cross_entropy, SoftmaxCrossEntropy, "f l f? d F F") \
    OP(sum_squares, SumSquares, "f W")                             \
    OP(take_steps, MoveSteps, "f l F")                             \
    OP(unpack_bags, UnpackBags, "f i L F")                         \
    OP(update_moments, UpdateMoments, "f f i d F F")

// `arguments` holds the fields of the op's struct, end to end.
typedef Error Kernel(Call *call, const void *arguments);

#define KERNEL_FIELD(name, Arguments, letters) Kernel *name;
typedef struct {
    EACH_OP(KERNEL_FIELD)
} Kernels;

extern const Kernels avx512_kernels, avx2_kernels, portable_kernels;
