// Kernels run either at once, or from a tape of recorded calls.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "ops.h"

enum { MAX_ARGUMENTS = 16 };

// A Request is a kernel with arguments whose dtypes and layouts are checked, or a Python call.
typedef struct {
    PyObject *python; // This is (function, *args), or NULL for a kernel.
    Kernel *kernel;
    const char *name;
    int threads;
    bool bfloat16, returns;
    int64_t elements; // This counts the elements of all arrays.
    Array fields[MAX_ARGUMENTS];
} Request;

// If this thread is recording, the request also goes on the tape, which keeps `args` alive.
PyObject *run_request(const Request *request, PyObject *const *args, Py_ssize_t count);

// This implements Ops.call(function, *args).
PyObject *call_python(PyObject *ops, PyObject *call);

extern PyTypeObject tape_type;
