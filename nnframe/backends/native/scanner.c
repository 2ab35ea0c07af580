// This module finds the cells of a block of delimited text, and reads them. The csv module and
// float() are its specification. datasets/table/cells/spans.py describes the arguments.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <stdbool.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Text is compared eight bytes at a time, with the first byte lowest."
#endif

#define PADDING 32    // This many bytes follow the text, so that a word may be read past a cell.
#define MAX_NUMBER 32 // A longer cell is left to Python.
#define KEY_WORDS 3   // A memo holds cells of up to this many words.
#define CACHED_SLOTS 4096 // In a larger memo, an entry is fetched this many rows before its use:
#define AHEAD 16
#define DAYS_BEFORE_1970 719162

typedef struct {
    int32_t start, length;
} Span;

typedef struct {
    const char *text;
    Py_ssize_t size, rows, width; // The size leaves out the padding.
    Span *spans;
    int quote; // It is 0 if there is none.
} Grid;

static bool is_array(PyObject *object, int type, int ndim) {
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_Check(object) && PyArray_TYPE(array) == type && PyArray_NDIM(array) == ndim &&
           PyArray_ISCARRAY(array);
}

static PyObject *refuse(void) {
    return PyErr_Format(PyExc_ValueError, "The arguments do not describe the cells of a text.");
}

// This converts a Grid of Python's. Its spans are checked where they are used.
static int to_grid(PyObject *object, Grid *grid) {
    PyArrayObject *spans;
    if (!PyArg_Parse(object, "(y#Oi)", &grid->text, &grid->size, &spans, &grid->quote)) return 0;
    if (!is_array((PyObject *)spans, NPY_INT32, 3) || PyArray_DIM(spans, 2) != 2 ||
        grid->size < PADDING || grid->size > INT32_MAX)
        return refuse() != NULL;
    grid->size -= PADDING;
    grid->rows = PyArray_DIM(spans, 0);
    grid->width = PyArray_DIM(spans, 1);
    grid->spans = PyArray_DATA(spans);
    return 1;
}

static bool is_within(Grid grid, Span span) {
    return span.start >= 0 && span.length >= 0 && span.length <= grid.size - span.start;
}

static uint64_t word_at(const char *text) {
    uint64_t word;
    memcpy(&word, text, sizeof word);
    return word;
}

// The result's lowest bit that is set lies in the word's first byte that equals this one.
static uint64_t find_byte(uint64_t word, uint8_t byte) {
    const uint64_t ones = 0x0101010101010101;
    word ^= byte * ones;
    return (word - ones) & ~word & ones << 7;
}

// The text ends in a newline, so this search stops.
static const char *find_any(const char *at, char separator, char quote) {
    for (;; at += 8) {
        uint64_t word = word_at(at);
        uint64_t found =
            find_byte(word, '\n') | find_byte(word, separator) | find_byte(word, quote);
        if (found) return at + __builtin_ctzll(found) / 8;
    }
}

// This fills the spans and each row's line. It returns the number of rows, or 0 to give up.
static Py_ssize_t find_cells(Grid grid, char separator, long max_cell, int64_t *lines) {
    const char *at = grid.text, *end = at + grid.size, quote = grid.quote;
    Py_ssize_t row = 0;
    for (int64_t line = 0; at < end; row++, line++) {
        if (row == grid.rows) return 0;
        lines[row] = line;
        bool visible = false;
        Py_ssize_t column = 0;
        do {
            while (*at == ' ') at++;
            const char *start = at, *stop;
            if (quote && *at == quote) {
                for (start = ++at; at < end && (*at != quote || *++at == quote); at++) {
                    if (*at == '\n' && separator == ' ') return 0; // Such lines are stripped.
                    line += *at == '\n';
                }
                if (at >= end) return 0;
                stop = at - 1;
            } else {
                stop = at = find_any(at, separator, quote);
            }
            if ((*at != separator && *at != '\n') || stop - start > max_cell) return 0;
            if (column < grid.width)
                grid.spans[row * grid.width + column++] = (Span){start - grid.text, stop - start};
            else if (stop > start)
                return 0;
            visible = visible || (stop > start && (signed char)stop[-1] > ' ');
            while (*at == ' ' && (at[1] == ' ' || at[1] == '\n')) at++;
        } while (*at++ != '\n');
        if (column < grid.width || !visible) return 0;
    }
    return row;
}

static PyObject *scan(PyObject *Py_UNUSED(module), PyObject *args) {
    Grid grid;
    char separator;
    long max_cell;
    if (!PyArg_ParseTuple(args, "O&cl", to_grid, &grid, &separator, &max_cell)) return NULL;
    if (!grid.size || grid.text[grid.size - 1] != '\n') return refuse();
    PyObject *lines = PyArray_EMPTY(1, &grid.rows, NPY_INT64, 0);
    if (!lines) return NULL;
    PyThreadState *state = PyEval_SaveThread();
    Py_ssize_t rows = find_cells(grid, separator, max_cell, PyArray_DATA((PyArrayObject *)lines));
    PyEval_RestoreThread(state);
    return Py_BuildValue("nN", rows, lines);
}

// A cell like -12.5 gives its value, and any other NaN. Up to 15 digits it is what float() gives.
// Beyond that its last bits follow from the groups of four, and stored runs hold a hash of them.
static double plain_decimal(const char *cell, int length, char point) {
    static const double powers[MAX_NUMBER] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                              1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                              1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23,
                                              1e24, 1e25, 1e26, 1e27, 1e28, 1e29, 1e30, 1e31};
    if (!length || length > MAX_NUMBER) return NAN;
    int negative = *cell == '-', group = 0, shift = 1, place = -1;
    double value = 0;
    for (int i = negative; i < length; i++) {
        unsigned digit = cell[i] - '0';
        if (digit < 10)
            group = 10 * group + digit, shift *= 10;
        else if (cell[i] == point && place < 0)
            place = i;
        else
            return NAN;
        if (i % 4 == 3) value = value * shift + group, group = 0, shift = 1;
    }
    if (length == negative + (place >= 0)) return NAN;
    return (value * shift + group) / powers[place < 0 ? 0 : length - 1 - place] *
           (1 - 2 * negative);
}

static PyObject *decimals(PyObject *Py_UNUSED(module), PyObject *args) {
    Grid grid;
    char point;
    if (!PyArg_ParseTuple(args, "O&c", to_grid, &grid, &point)) return NULL;
    npy_intp shape[] = {grid.width, grid.rows};
    PyObject *result = PyArray_EMPTY(2, shape, NPY_DOUBLE, 0);
    if (!result) return NULL;
    double *values = PyArray_DATA((PyArrayObject *)result);
    PyThreadState *state = PyEval_SaveThread();
    for (Py_ssize_t row = 0; row < grid.rows; row++)
        for (Py_ssize_t column = 0; column < grid.width; column++) {
            Span span = grid.spans[row * grid.width + column];
            values[column * grid.rows + row] =
                is_within(grid, span) ? plain_decimal(grid.text + span.start, span.length, point)
                                      : NAN;
        }
    PyEval_RestoreThread(state);
    return result;
}

// A cell like 2024-01-31 or 2024-01-31 23:59:59 gives its seconds since 1970, and any other NaN.
static double plain_time(const char *cell, int length) {
    static const char form[] = "0000-00-00 00:00:00";
    static const int before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    if (length != 10 && length != 19) return NAN;
    int fields[6] = {0}, *field = fields;
    for (int i = 0; i < length; i++) {
        unsigned digit = cell[i] - '0';
        if (form[i] == '0' && digit < 10)
            *field = 10 * *field + digit;
        else if (form[i] != '0' && (cell[i] == form[i] || (i == 10 && cell[i] == 'T')))
            field++;
        else
            return NAN;
    }
    int year = fields[0], month = fields[1], day = fields[2], past = year - 1;
    if (year < 1 || month < 1 || month > 12 || fields[3] > 23 || fields[4] > 59 || fields[5] > 59)
        return NAN;
    bool leap = year % 4 == 0 && (year % 100 || year % 400 == 0);
    if (day < 1 || day > before[month] - before[month - 1] + (leap && month == 2)) return NAN;
    int days = 365 * past + past / 4 - past / 100 + past / 400 - DAYS_BEFORE_1970;
    days += before[month - 1] + (leap && month > 2) + day - 1;
    return 86400.0 * days + 3600 * fields[3] + 60 * fields[4] + fields[5];
}

static PyObject *times(PyObject *Py_UNUSED(module), PyObject *args) {
    Grid grid;
    if (!PyArg_ParseTuple(args, "O&", to_grid, &grid)) return NULL;
    npy_intp size = grid.rows * grid.width;
    PyObject *result = PyArray_EMPTY(1, &size, NPY_DOUBLE, 0);
    for (npy_intp i = 0; result && i < size; i++) {
        Span span = grid.spans[i];
        ((double *)PyArray_DATA((PyArrayObject *)result))[i] =
            is_within(grid, span) ? plain_time(grid.text + span.start, span.length) : NAN;
    }
    return result;
}

static PyObject *cell_text(Grid grid, Span span) {
    if (!is_within(grid, span)) return refuse();
    const char *cell = grid.text + span.start;
    if (!grid.quote || !memchr(cell, grid.quote, span.length))
        return PyUnicode_DecodeUTF8(cell, span.length, NULL);
    char *single = PyMem_Malloc(span.length);
    if (!single) return PyErr_NoMemory();
    Py_ssize_t length = 0;
    for (Py_ssize_t i = 0; i < span.length; i += 1 + (cell[i] == grid.quote))
        single[length++] = cell[i];
    PyObject *text = PyUnicode_DecodeUTF8(single, length, NULL);
    PyMem_Free(single);
    return text;
}

static PyObject *texts(PyObject *Py_UNUSED(module), PyObject *args) {
    Grid grid;
    if (!PyArg_ParseTuple(args, "O&", to_grid, &grid)) return NULL;
    PyObject *list = PyList_New(grid.rows * grid.width);
    for (Py_ssize_t i = 0; list && i < grid.rows * grid.width; i++) {
        PyObject *text = cell_text(grid, grid.spans[i]);
        if (text)
            PyList_SET_ITEM(list, i, text);
        else
            Py_CLEAR(list);
    }
    return list;
}

// A memo is a hash table of these, with linear probing. Its length is a power of 2.
typedef struct {
    uint64_t words[KEY_WORDS];
    int32_t size, code; // The size is the cell's length plus 1, and 0 in an empty entry.
} Entry;

// A cell that a memo cannot hold has an empty key.
static inline Entry key_of(Grid grid, Span span) {
    if (!is_within(grid, span) || span.length > 8 * KEY_WORDS) return (Entry){0};
    Entry key = {.size = span.length + 1};
    for (int k = 0; k < KEY_WORDS; k++) {
        int left = span.length - 8 * k;
        uint64_t mask = left >= 8 ? ~0ull : left > 0 ? (1ull << 8 * left) - 1 : 0;
        key.words[k] = word_at(grid.text + span.start + 8 * k) & mask;
    }
    return key;
}

static uint64_t hash_of(Entry key) {
    uint64_t hash = 0;
    for (int k = 0; k < KEY_WORDS; k++)
        hash = (hash ^ hash >> 29 ^ key.words[k]) * 0x9E3779B97F4A7C15;
    return hash >> 40;
}

// This returns the entry that holds the key or is the place for it, or NULL if none is near.
static inline Entry *find_entry(Entry *memo, Py_ssize_t slots, Entry key) {
    for (int probe = 0; key.size && probe < 16; probe++) {
        Entry *entry = memo + ((hash_of(key) + probe) & (slots - 1));
        uint64_t differences = entry->size ^ key.size;
        for (int k = 0; k < KEY_WORDS; k++) differences |= entry->words[k] ^ key.words[k];
        if (!differences || !entry->size) return entry;
    }
    return NULL;
}

// This gives the function of each cell in a column, and how many entries the memo gained.
static PyObject *codes(PyObject *Py_UNUSED(module), PyObject *args) {
    Grid grid;
    Py_ssize_t column, added = 0;
    PyObject *function;
    PyArrayObject *memo;
    if (!PyArg_ParseTuple(args, "O&nOO", to_grid, &grid, &column, &function, &memo)) return NULL;
    if (column < 0 || column >= grid.width || !is_array((PyObject *)memo, NPY_INT64, 2) ||
        PyArray_DIM(memo, 1) * 8 != sizeof(Entry) || !PyArray_DIM(memo, 0))
        return refuse();
    PyObject *result = PyArray_EMPTY(1, &grid.rows, NPY_INT32, 0);
    if (!result) return NULL;
    Entry *entries = PyArray_DATA(memo);
    Py_ssize_t slots = PyArray_DIM(memo, 0);
    for (Py_ssize_t row = 0; row < grid.rows; row++) {
        if (slots > CACHED_SLOTS && row + AHEAD < grid.rows) {
            Entry later = key_of(grid, grid.spans[(row + AHEAD) * grid.width + column]);
            __builtin_prefetch(entries + (hash_of(later) & (slots - 1)));
        }
        Span span = grid.spans[row * grid.width + column];
        Entry key = key_of(grid, span), *entry = find_entry(entries, slots, key);
        if (entry && entry->size) {
            key.code = entry->code;
        } else {
            PyObject *text = cell_text(grid, span);
            PyObject *code = text ? PyObject_CallOneArg(function, text) : NULL;
            key.code = code ? PyLong_AsLong(code) : -1;
            Py_XDECREF(text);
            Py_XDECREF(code);
            if (PyErr_Occurred()) {
                Py_DECREF(result);
                return NULL;
            }
            if (entry) *entry = key;
            added += entry != NULL;
        }
        ((int32_t *)PyArray_DATA((PyArrayObject *)result))[row] = key.code;
    }
    return Py_BuildValue("Nn", result, added);
}

static PyMethodDef functions[] = {
    {"scan", scan, METH_VARARGS, NULL},   {"decimals", decimals, METH_VARARGS, NULL},
    {"times", times, METH_VARARGS, NULL}, {"texts", texts, METH_VARARGS, NULL},
    {"codes", codes, METH_VARARGS, NULL}, {0}};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "_scanner", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__scanner(void) {
    import_array();
    return PyModule_Create(&definition);
}
