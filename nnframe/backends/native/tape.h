// Running kernels for Python: one call at once, or a tape of recorded ones.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "ops.h"

enum { MAX_ARGUMENTS = 16 };

// A kernel with arguments whose dtypes and layouts have been checked, or a Python call.
typedef struct {
    PyObject *python; // A tuple of a function and its arguments, or NULL for a kernel.
    Kernel *kernel;
    const char *name;
    int threads;
    bool bfloat16, returns;
    int64_t elements; // In all of the arrays.
    Array fields[MAX_ARGUMENTS];
} Request;

// Runs it, and adds it to the tape that this thread is recording, which then keeps `args` alive.
PyObject *run_request(const Request *request, PyObject *const *args, Py_ssize_t count);

// Implements Ops.call(function, *args).
PyObject *call_python(PyObject *ops, PyObject *call);

extern PyTypeObject tape_type;
