// Kernels run either at once, or from a tape of recorded calls.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "ops.h"

enum { MAX_ARGUMENTS = 16 };

// A number that was given as a 0-d array of float64 is read anew each time that the tape is played.
typedef struct {
    const double *source;
    size_t offset; // It counts bytes from the start of the request's fields.
} Variable;

// A Request is a kernel with arguments whose dtypes and layouts are checked, or a Python call.
typedef struct {
    PyObject *python; // This is (function, *args), or NULL for a kernel.
    Kernel *kernel;
    const char *name;
    int threads;
    bool bfloat16, returns;
    int64_t elements; // This counts the elements of all arrays.
    Array fields[MAX_ARGUMENTS];
    int variable_count;
    Variable variables[MAX_ARGUMENTS];
} Request;

// If this thread is recording, the request also goes on the tape, which keeps `args` alive.
PyObject *run_request(Request *request, PyObject *const *args, Py_ssize_t count);

// This implements Ops.call(function, *args).
PyObject *call_python(PyObject *ops, PyObject *call);

extern PyTypeObject tape_type;
