// This file binds the kernels to Python, as a type whose methods are the ops of ops.h.
#include "tape.h" // It comes first because it includes Python.h.

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "pool.h"
#include "scratch.h"

typedef struct {
    PyObject ob_base;
    const Kernels *kernels;
    int threads;
    bool bfloat16;
} Ops;

typedef struct {
    char *end;            // The next field goes here.
    int64_t elements;     // This counts the elements of all arrays.
    PyArray_Descr *dtype; // All arrays with the letter "a" must have this dtype.
} Parser;

static bool has_dtype(Parser *parser, PyArrayObject *array, char letter) {
    PyArray_Descr *dtype = PyArray_DESCR(array), *last = parser->dtype;
    if (letter == 'a') {
        parser->dtype = dtype;
        return !PyDataType_REFCHK(dtype) && (!last || PyArray_EquivTypes(last, dtype));
    }
    char kind = letter == 'b' ? 'u' : letter == 'l' ? 'i' : 'f';
    int itemsize = letter == 'b' ? 1 : letter == 'f' ? 4 : 8;
    return dtype->kind == kind && PyArray_ITEMSIZE(array) == itemsize &&
           PyArray_ISNOTSWAPPED(array) && PyArray_ISALIGNED(array);
}

static const char *expected_dtype(char letter) {
    switch (letter) {
    case 'f': return "an aligned array of float32";
    case 'w': return "an aligned array of float64";
    case 'l': return "an aligned array of int64";
    case 'b': return "an array of uint8";
    default: return "an array of plain data, in the same dtype as the other";
    }
}

// The parsers return NULL, or what the argument should have been.
static const char *parse_array(Parser *parser, PyObject *object, const char *letters) {
    Array *out = (Array *)parser->end;
    parser->end += sizeof *out;
    *out = (Array){.shape = {1, 1, 1, 1}, .rows = 1, .cols = 1};
    if (object == Py_None && letters[1] == '?') return NULL;
    PyArrayObject *array = (PyArrayObject *)object;
    char letter = Py_TOLOWER(*letters);
    if (!PyArray_Check(object) || !has_dtype(parser, array, letter)) return expected_dtype(letter);
    if (!PyArray_IS_C_CONTIGUOUS(array)) return "C-contiguous";
    if (letter != *letters && !PyArray_ISWRITEABLE(array)) return "writable";
    out->data = PyArray_DATA(array);
    out->itemsize = PyArray_ITEMSIZE(array);
    out->ndim = PyArray_NDIM(array);
    for (int axis = 0; axis < out->ndim; axis++) {
        out->rows *= out->cols;
        out->cols = PyArray_DIM(array, axis);
        if (axis < (int)Py_ARRAY_LENGTH(out->shape)) out->shape[axis] = out->cols;
    }
    out->size = out->rows * out->cols;
    parser->elements += out->size;
    return NULL;
}

static bool is_variable(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && !PyArray_NDIM(array) && PyArray_TYPE(array) == NPY_DOUBLE &&
           PyArray_ISBEHAVED_RO(array);
}

static const char *parse_number(Parser *parser, PyObject *object, char letter) {
    void *out = parser->end;
    parser->end += sizeof(int64_t);
    if (letter == 'd')
        *(double *)out = PyFloat_AsDouble(object);
    else
        *(int64_t *)out = PyLong_AsLongLong(object);
    if (!PyErr_Occurred()) return NULL;
    PyErr_Clear();
    return letter == 'd' ? "a number" : "an integer";
}

static PyObject *call_kernel(Ops *self, Kernel *kernel, const char *name, const char *letters,
                             PyObject *const *args, Py_ssize_t count) {
    Request request; // It is too large to zero on every call.
    Parser parser = {.end = (char *)request.fields};
    Py_ssize_t n = 0;
    request.variable_count = 0;
    for (const char *letter = letters; *letter; letter++) {
        request.returns = *letter == '=';
        if (!Py_ISALPHA(*letter) || n++ >= count) continue;
        if (*letter == 'd' && is_variable(args[n - 1]))
            request.variables[request.variable_count++] = (Variable){
                PyArray_DATA((PyArrayObject *)args[n - 1]), parser.end - (char *)request.fields};
        const char *expected = *letter == 'i' || *letter == 'd'
                                   ? parse_number(&parser, args[n - 1], *letter)
                                   : parse_array(&parser, args[n - 1], letter);
        if (expected)
            return PyErr_Format(PyExc_ValueError, "%s: argument %zd must be %s.", name, n,
                                expected);
    }
    if (n != count)
        return PyErr_Format(PyExc_TypeError, "%s takes %zd arguments, got %zd.", name, n, count);

    request.python = NULL;
    request.kernel = kernel;
    request.name = name;
    request.threads = self->threads;
    request.bfloat16 = self->bfloat16;
    request.elements = parser.elements;
    return run_request(&request, args, count);
}

#define METHOD(name, Arguments, letters)                                             \
    static PyObject *op_##name(Ops *self, PyObject *const *args, Py_ssize_t count) { \
        return call_kernel(self, self->kernels->name, #name, letters, args, count);  \
    }
EACH_OP(METHOD)

#define METHOD_ENTRY(name, Arguments, letters) \
    {#name, (PyCFunction)(void (*)(void))op_##name, METH_FASTCALL, NULL},
static PyMethodDef ops_methods[] = {{"call", call_python, METH_VARARGS, NULL},
                                    EACH_OP(METHOD_ENTRY){0}};

// The result is NULL if this processor cannot run the instruction set.
static const Kernels *kernels_for(const char *isa) {
#if defined(__x86_64__)
    if (!strcmp(isa, "avx512") && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return &avx512_kernels;
    if (!strcmp(isa, "avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &avx2_kernels;
#endif
    return strcmp(isa, "portable") ? NULL : &portable_kernels;
}

static bool has_bfloat16(const char *isa) {
#if defined(__x86_64__)
    // GCC 9's __builtin_cpu_supports does not know AVX512_BF16: leaf 7, subleaf 1, bit 5 of EAX.
    unsigned eax, ebx, ecx, edx;
    if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & 1u << 5)
        return kernels_for(isa) == &avx512_kernels;
#endif
    (void)isa;
    return false;
}

static PyObject *ops_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const char *isa;
    Py_ssize_t threads;
    int bfloat16;
    if (!PyArg_ParseTuple(args, "snp", &isa, &threads, &bfloat16)) return NULL;
    // The portable kernels emulate bfloat16, so that its packing can be tested on any processor.
    if (!kernels_for(isa) || (bfloat16 && !has_bfloat16(isa) && strcmp(isa, "portable")))
        return PyErr_Format(PyExc_ValueError, "This processor cannot run %s kernels%s.", isa,
                            bfloat16 ? " in bfloat16" : "");
    Ops *self = (Ops *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->kernels = kernels_for(isa);
    self->threads = (int)max(1, min(threads, MAX_THREADS));
    self->bfloat16 = bfloat16;
    return (PyObject *)self;
}

static PyTypeObject ops_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "nnframe.backends.native._kernels.Ops",
    .tp_basicsize = sizeof(Ops),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = ops_new,
    .tp_methods = ops_methods,
};

static PyObject *can_run(PyObject *module, PyObject *args) {
    (void)module;
    const char *isa;
    int bfloat16 = false;
    if (!PyArg_ParseTuple(args, "s|p", &isa, &bfloat16)) return NULL;
    return PyBool_FromLong(bfloat16 ? has_bfloat16(isa) : kernels_for(isa) != NULL);
}

static PyMethodDef functions[] = {{"can_run", can_run, METH_VARARGS, NULL}, {0}};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__kernels(void) {
    import_array();
    if ((errno = pool_init()) || (errno = scratch_init())) return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &ops_type) || PyModule_AddType(module, &tape_type)))
        Py_CLEAR(module);
    return module;
}
