// These kernels compute a dense layer and its gradients.
#include "partial_sums.h"
#include "tile.h"

typedef struct {
    Array x, w, b;
    int64_t activation;
    double scale;
    Array z, y;
} Dense;

static Error dense(Call *call, Dense op) {
    long rows = op.x.rows, nin = op.w.rows, nout = op.w.cols;
    REQUIRE(op.w.ndim == 2 && is_matrix(op.x, rows, nin) && is_matrix(op.y, rows, nout));
    REQUIRE(is_none(op.b) || is_vector(op.b, nout));
    REQUIRE(is_none(op.z) || same_shape(op.z, op.y));
    REQUIRE(op.activation >= 0 && op.activation < ACTIVATIONS);
    REQUIRE(disjoint(op.x, op.y) && disjoint(op.x, op.z));
    Product product = {
        .m = rows,
        .n = nout,
        .k = nin,
        .a = row_major(op.x.data, nin),
        .b = row_major(op.w.data, nout),
        .scale = op.scale,
        .addend = row_major(op.b.data, 0),
        .activation = op.activation,
        .z = op.z.data,
        .y = op.y.data,
        .stride = nout,
    };
    multiply(call, &product);
    return NULL;
}

typedef struct {
    Array x, w, dz;
    double scale;
    Array dw, db, dx;
} DenseGrad;

static void sum_columns(const void *job, Span span) {
    const DenseGrad *op = job;
    long cols = span.end - span.begin;
    float *db = memset(op->db.data + span.begin, 0, cols * sizeof *db);
    add_rows(op->dz.data + span.begin, op->dz.rows, cols, op->dz.cols, db);
}

static Error dense_grad(Call *call, DenseGrad op) {
    long rows = op.x.rows, nin = op.w.rows, nout = op.w.cols;
    REQUIRE(op.w.ndim == 2 && is_matrix(op.x, rows, nin) && is_matrix(op.dz, rows, nout));
    REQUIRE(is_none(op.dw) || same_shape(op.dw, op.w));
    REQUIRE(is_none(op.db) || is_vector(op.db, nout));
    REQUIRE(is_none(op.dx) || is_matrix(op.dx, rows, nin));
    REQUIRE(disjoint(op.dz, op.dx));
    Matrix x = row_major(op.x.data, nin), w = row_major(op.w.data, nout),
           dz = row_major(op.dz.data, nout);
    Product dw = {nin, nout, rows, transposed(x), dz, op.scale, .y = op.dw.data, .stride = nout};
    Product dx = {rows, nin, nout, dz, transposed(w), op.scale, .y = op.dx.data, .stride = nin};
    if (!is_none(op.dw)) multiply(call, &dw);
    if (!is_none(op.db)) parallel(call, sum_columns, &op, nout, round_up(grain_for(rows), RUN));
    if (!is_none(op.dx)) multiply(call, &dx);
    return NULL;
}
