/* The extension module sidetrace._analysis: the command's code for finished traces. All work is
 * done without the GIL, and results are lines of JSON, which Python can take a few at a time. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "analysis/summary.h"
#include "errors.h"
#include "history.h"
#include "readers/read.h"
#include "rows.h"
#include "tables.h"
#include "writers/convert.h"

/* `paths` are separated by NULs. */
static void read_totals(struct text paths, struct summary *summary, struct buffer *rows,
                        struct error *error)
{
    int err = 0;
    for (const char *path = paths.bytes; err == 0 && path < paths.bytes + paths.length;
         path += strlen(path) + 1) {
        struct trace_info info;
        if (trace_read(path, &summary->sink, &info, error) != 0)
            return;
        err = summary_end_trace(summary);
    }
    if (err == 0)
        rows_add_totals(rows, summary);
    if (err || rows->failed)
        error_system(error, -ENOMEM, "cannot sum up %s", paths.bytes);
}

static void read_calls(const char *path, struct summary *summary, struct buffer *rows,
                       struct error *error)
{
    struct call_arguments arguments;
    struct trace_info info;
    call_arguments_init(&arguments, summary);
    if (trace_read(path, &arguments.sink, &info, error) == 0) {
        int err = call_tree_link(&summary->tree);
        if (err == 0)
            rows_add_calls(rows, &arguments);
        if (err || rows->failed)
            error_system(error, -ENOMEM, "cannot sum up %s", path);
    }
    call_arguments_free(&arguments);
}

static PyObject *rows_of(PyObject *given, bool is_grouped)
{
    const char *paths;
    Py_ssize_t length;
    Py_ssize_t depth = 0;
    int lists_steps;
    int by_shape = true;
    int lists_python = false;
    if (!PyArg_ParseTuple(given, "y#p|ppn", &paths, &length, &lists_steps, &lists_python, &by_shape,
                          &depth))
        return NULL;
    struct summary summary;
    struct buffer rows = {0};
    struct error error = {0};
    PyThreadState *thread = PyEval_SaveThread();
    summary_init(&summary);
    summary.options = (struct summary_options){.by_shape = by_shape,
                                               .links_calls = true,
                                               .stack_depth = (size_t)MAX(depth, 0),
                                               .lists_steps = lists_steps,
                                               .lists_python = lists_python};
    if (is_grouped)
        read_totals((struct text){paths, (size_t)length}, &summary, &rows, &error);
    else
        read_calls(paths, &summary, &rows, &error);
    summary_free(&summary);
    PyEval_RestoreThread(thread);
    PyObject *result = error.code ? raise_error(&error)
                                  : PyBytes_FromStringAndSize(rows.bytes, (Py_ssize_t)rows.length);
    buffer_free(&rows);
    return result;
}

static PyObject *totals(PyObject *Py_UNUSED(module), PyObject *given)
{
    return rows_of(given, true);
}

static PyObject *calls(PyObject *Py_UNUSED(module), PyObject *given)
{
    return rows_of(given, false);
}

static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *given)
{
    struct conversion conversion = {0};
    struct error error = {0};
    if (!PyArg_ParseTuple(given, "yy", &conversion.journal, &conversion.output))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int err = convert_journal(&conversion, &error);
    PyEval_RestoreThread(thread);
    return err ? raise_error(&error) : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"totals", totals, METH_VARARGS, NULL},
    {"calls", calls, METH_VARARGS, NULL},
    {"convert", convert, METH_VARARGS, NULL},
    {"summarise", summarise, METH_VARARGS, NULL},
    {"summarise_history", summarise_history, METH_VARARGS, NULL},
    {"table_stream", table_stream, METH_VARARGS, NULL},
    {"table_rows", table_rows, METH_VARARGS, NULL},
    {0},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "sidetrace._analysis",
                                        .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__analysis(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "VIEWS", VIEW_NAMES) != 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) != 0)
        Py_CLEAR(module);
#endif
    return module;
}
