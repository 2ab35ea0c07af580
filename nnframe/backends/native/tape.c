#include "tape.h"

#include <math.h>

#include "denormals.h"

// Work on fewer elements than this is over sooner than the GIL could change hands.
enum { MIN_ELEMENTS_TO_RELEASE_GIL = 16384 };

typedef struct {
    PyObject ob_base;
    Request *requests;
    Py_ssize_t count;
    PyObject *arguments; // This list owns all that the requests point into.
} Tape;

static _Thread_local Tape *recording;

// The result is that of the last kernel that has one, or None. One that is not finite ends the run.
static PyObject *run_kernels(Request *requests, Py_ssize_t count) {
    int64_t elements = 0;
    for (Py_ssize_t i = 0; i < count; i++) elements += requests[i].elements;
    PyThreadState *released = elements < MIN_ELEMENTS_TO_RELEASE_GIL ? NULL : PyEval_SaveThread();
    uint64_t mode = float_mode();
    set_float_mode(mode | FLUSH_DENORMALS);

    Request *request = NULL;
    Error error = NULL;
    bool out_of_memory = false, returns = false;
    double result = 0;
    for (Py_ssize_t i = 0; i < count && !error && !out_of_memory && isfinite(result); i++) {
        request = &requests[i];
        for (int j = 0; j < request->variable_count; j++)
            memcpy((char *)request->fields + request->variables[j].offset,
                   request->variables[j].source, sizeof(double));
        Call call = {.threads = request->threads, .bfloat16 = request->bfloat16};
        error = request->kernel(&call, request->fields);
        out_of_memory = call.out_of_memory;
        if (request->returns) returns = true, result = call.result;
    }

    set_float_mode(mode);
    if (released) PyEval_RestoreThread(released);
    if (error) return PyErr_Format(PyExc_ValueError, "%s needs %s.", request->name, error);
    if (out_of_memory) return PyErr_NoMemory();
    return returns ? PyFloat_FromDouble(result) : Py_NewRef(Py_None);
}

static bool append(Tape *tape, const Request *request, PyObject *const *args, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (PyList_Append(tape->arguments, args[i]) < 0) return false;
    Request *grown = PyMem_Realloc(tape->requests, (tape->count + 1) * sizeof *grown);
    if (!grown) return PyErr_NoMemory() != NULL;
    tape->requests = grown;
    tape->requests[tape->count++] = *request;
    return true;
}

PyObject *run_request(Request *request, PyObject *const *args, Py_ssize_t count) {
    return recording && !append(recording, request, args, count) ? NULL : run_kernels(request, 1);
}

// The function's own ops are not recorded, because playing it calls them again.
static PyObject *run_python(PyObject *call) {
    Tape *outer = recording;
    recording = NULL;
    PyObject **items = PySequence_Fast_ITEMS(call);
    PyObject *result = PyObject_Vectorcall(items[0], items + 1, PyTuple_GET_SIZE(call) - 1, NULL);
    recording = outer;
    return result;
}

PyObject *call_python(PyObject *ops, PyObject *call) {
    (void)ops;
    if (!PyTuple_GET_SIZE(call)) return PyErr_Format(PyExc_TypeError, "call needs a function.");
    if (recording && !append(recording, &(Request){.python = call}, &call, 1)) return NULL;
    return run_python(call);
}

// Tape(work) calls work(), and records the ops that it calls.
static PyObject *tape_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    PyObject *work, *result = NULL;
    if (!PyArg_ParseTuple(args, "O", &work)) return NULL;
    Tape *self = (Tape *)type->tp_alloc(type, 0), *outer = recording;
    if (self && (self->arguments = PyList_New(0))) {
        recording = self;
        result = PyObject_CallNoArgs(work);
        recording = outer;
    }
    if (!result) Py_CLEAR(self);
    Py_XDECREF(result);
    return (PyObject *)self;
}

// The garbage collector breaks a cycle by clearing the list, so the tape needs no tp_clear.
static int tape_traverse(Tape *self, visitproc visit, void *arg) {
    Py_VISIT(self->arguments);
    return 0;
}

static void tape_dealloc(Tape *self) {
    PyObject_GC_UnTrack(self);
    PyMem_Free(self->requests);
    Py_XDECREF(self->arguments);
    Py_TYPE(self)->tp_free(self);
}

static bool is_not_finite(PyObject *result) {
    return PyFloat_Check(result) && !isfinite(PyFloat_AS_DOUBLE(result));
}

// Each run of kernels between two Python calls releases the GIL once.
static PyObject *tape_play(Tape *self, PyObject *unused) {
    (void)unused;
    PyObject *result = Py_NewRef(Py_None);
    for (Py_ssize_t begin = 0, end = 1; result && !is_not_finite(result) && begin < self->count;
         begin = end++) {
        Request *first = &self->requests[begin];
        while (!first->python && end < self->count && !self->requests[end].python) end++;
        PyObject *value =
            first->python ? run_python(first->python) : run_kernels(first, end - begin);
        if (value && (first->python || value == Py_None))
            Py_DECREF(value);
        else
            Py_SETREF(result, value);
    }
    return result;
}

// A Feed gives an array on the tape the next row of a table, before each play.
typedef struct {
    Py_buffer array, table;
} Feed;

static bool parse_feed(PyObject *pair, Py_ssize_t count, Feed *feed) {
    if (!PyArg_Parse(pair, "(w*y*)", &feed->array, &feed->table)) return false;
    if (feed->table.len == count * feed->array.len) return true;
    PyErr_Format(PyExc_ValueError, "repeat needs a table of %zd rows for each array.", count);
    return false;
}

// repeat(count, feeds, results) plays the tape `count` times, and appends each result to the list.
// It stops at the first that is not finite, and leaves that out.
static PyObject *tape_repeat(Tape *self, PyObject *args) {
    Py_ssize_t count;
    PyObject *pairs, *results;
    if (!PyArg_ParseTuple(args, "nO!O!", &count, &PyList_Type, &pairs, &PyList_Type, &results))
        return NULL;
    Py_ssize_t feed_count = PyList_GET_SIZE(pairs);
    Feed *feeds = PyMem_Calloc(feed_count, sizeof *feeds);
    if (!feeds) return PyErr_NoMemory();
    bool going = true;
    for (Py_ssize_t j = 0; going && j < feed_count; j++)
        going = parse_feed(PyList_GET_ITEM(pairs, j), count, &feeds[j]);

    for (Py_ssize_t i = 0; going && i < count; i++) {
        for (Feed *feed = feeds; feed < feeds + feed_count; feed++)
            memcpy(feed->array.buf, (char *)feed->table.buf + i * feed->array.len, feed->array.len);
        PyObject *result = tape_play(self, NULL);
        going = result && !is_not_finite(result) && !PyList_Append(results, result);
        Py_XDECREF(result);
    }

    for (Feed *feed = feeds; feed < feeds + feed_count; feed++) {
        PyBuffer_Release(&feed->array);
        PyBuffer_Release(&feed->table);
    }
    PyMem_Free(feeds);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef tape_methods[] = {{"play", (PyCFunction)tape_play, METH_NOARGS, NULL},
                                     {"repeat", (PyCFunction)tape_repeat, METH_VARARGS, NULL},
                                     {0}};

PyTypeObject tape_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "nnframe.backends.native._kernels.Tape",
    .tp_basicsize = sizeof(Tape),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)tape_traverse,
    .tp_new = tape_new,
    .tp_dealloc = (destructor)tape_dealloc,
    .tp_methods = tape_methods,
};
