// setup.py compiles this file once for each instruction set, and defines TABLE.
#include "kernels/activations.c"
#include "kernels/attention.c"
#include "kernels/bags.c"
#include "kernels/batch_norm.c"
#include "kernels/columns.c"
#include "kernels/convolution.c"
#include "kernels/cross_entropy.c"
#include "kernels/dense.c"
#include "kernels/dropout.c"
#include "kernels/elementwise.c"
#include "kernels/embed_columns.c"
#include "kernels/gather.c"
#include "kernels/layer_norm.c"
#include "kernels/losses.c"
#include "kernels/narrow.c"
#include "kernels/piecewise.c"
#include "kernels/pooling.c"
#include "kernels/product.c"
#include "kernels/recurrence.c"
#include "kernels/rows.c"
#include "kernels/rules.c"
#include "kernels/steps.c"

#include "ops.h"

#define UNPACK(name, Arguments, letters)                         \
    static Error unpack_##name(Call *call, const void *fields) { \
        Arguments arguments;                                     \
        memcpy(&arguments, fields, sizeof arguments);            \
        return name(call, arguments);                            \
    }
EACH_OP(UNPACK)

#define TABLE_ENTRY(name, Arguments, letters) unpack_##name,
const Kernels TABLE = {EACH_OP(TABLE_ENTRY)};
