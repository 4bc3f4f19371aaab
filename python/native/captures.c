/* Starting a capture, and its handle. */
#include "native.h"

struct handle {
    PyObject_HEAD
    sidetrace_capture *capture;
};

static sidetrace_capture *capture_of(PyObject *handle)
{
    return ((struct handle *)handle)->capture;
}

static void handle_dealloc(PyObject *self)
{
    sidetrace_capture_release(capture_of(self));
    PyObject_Free(self);
}

static PyObject *handle_stop(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    sidetrace_capture_stop(capture_of(self));
    Py_RETURN_NONE;
}

/* In one call, so that no Python runs, and is recorded, in the step that begins. */
static PyObject *handle_stop_at_step(PyObject *self, PyObject *number)
{
    long long step = PyLong_AsLongLong(number);
    if (PyErr_Occurred())
        return NULL;
    sidetrace_step_to(step);
    return handle_stop(self, NULL);
}

static PyObject *handle_cancel(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    sidetrace_capture_cancel(capture_of(self));
    Py_RETURN_NONE;
}

/* Stage -1 is "ready". Gives whether it was reached, or None on a timeout. */
static PyObject *handle_wait(PyObject *self, PyObject *given)
{
    int stage;
    long long timeout_ms;
    if (!PyArg_ParseTuple(given, "iL", &stage, &timeout_ms))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int result = stage < 0 ? sidetrace_capture_wait_ready(capture_of(self), timeout_ms)
                           : sidetrace_capture_wait(capture_of(self), (enum sidetrace_stage)stage,
                                                    timeout_ms);
    PyEval_RestoreThread(thread);
    return result == -ETIMEDOUT ? Py_NewRef(Py_None) : PyBool_FromLong(result == 0);
}

PyObject *report_as_json(const struct sidetrace_report *report)
{
    char *json = sidetrace_report_json(report);
    PyObject *text = json ? PyUnicode_FromString(json) : PyErr_NoMemory();
    free(json);
    return text;
}

static PyObject *handle_report(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    struct sidetrace_report report = {.size = sizeof report};
    sidetrace_capture_report(capture_of(self), &report);
    return report_as_json(&report);
}

static PyMethodDef handle_methods[] = {
    {"stop", handle_stop, METH_NOARGS, NULL},
    {"stop_at_step", handle_stop_at_step, METH_O, NULL},
    {"cancel", handle_cancel, METH_NOARGS, NULL},
    {"wait", handle_wait, METH_VARARGS, NULL},
    {"report", handle_report, METH_NOARGS, NULL},
    {0},
};

static PyTypeObject handle_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sidetrace._native.Handle",
    .tp_basicsize = sizeof(struct handle),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = handle_dealloc,
    .tp_methods = handle_methods,
};

/* Sets all fields but "config", whose text it finds. False with an exception. */
static bool set_fields(struct sidetrace_request *request, PyObject *fields, const char **config)
{
    char message[1024];
    PyObject *field;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Next(fields, &position, &field, &value);) {
        const char *name = PyUnicode_AsUTF8(field);
        const char *text = name ? PyBytes_AsString(value) : NULL;
        if (!text)
            return false;
        if (strcmp(name, "config") == 0) {
            *config = text;
        } else if (sidetrace_request_set(request, name, text, message, sizeof message) != 0) {
            PyErr_Format(PyExc_ValueError, "%s", message);
            return false;
        }
    }
    return true;
}

bool request_from_fields(struct sidetrace_request *request, PyObject *fields)
{
    char message[1024];
    const char *config = NULL;
    sidetrace_request_init(request);
    if (!set_fields(request, fields, &config))
        return false;
    if (config && sidetrace_request_configure(request, config, message, sizeof message) != 0) {
        PyErr_Format(PyExc_ValueError, "config: %s", message);
        return false;
    }
    /* Again, since the text has filled in those that were set to zero. */
    if (config && !set_fields(request, fields, &config))
        return false;
    if (sidetrace_request_check(request, message, sizeof message) == 0)
        return true;
    PyErr_Format(PyExc_ValueError, "%s", message);
    return false;
}

static PyObject *start_capture(PyObject *Py_UNUSED(module), PyObject *fields)
{
    struct sidetrace_request request;
    if (!request_from_fields(&request, fields))
        return NULL;
    struct handle *handle = PyObject_New(struct handle, &handle_type);
    int err = handle ? sidetrace_capture_start(&request, &handle->capture) : -ENOMEM;
    if (err == 0)
        return (PyObject *)handle;
    Py_XDECREF(handle);
    return err == -ENOMEM
               ? PyErr_NoMemory()
               : PyErr_Format(
                     PyExc_ValueError,
                     "output: the working directory is gone, or the path from it is too long");
}

static PyObject *snapshot(PyObject *Py_UNUSED(module), PyObject *reason)
{
    const char *text = PyBytes_AsString(reason);
    struct handle *handle = text ? PyObject_New(struct handle, &handle_type) : NULL;
    if (!handle || sidetrace_snapshot(text, &handle->capture) == 0)
        return (PyObject *)handle;
    Py_DECREF(handle);
    return PyErr_NoMemory();
}

static PyMethodDef functions[] = {
    {"start_capture", start_capture, METH_O, NULL}, {"snapshot", snapshot, METH_O, NULL}, {0}};

int captures_add(PyObject *module)
{
    return PyModule_AddType(module, &handle_type) || PyModule_AddFunctions(module, functions) ? -1
                                                                                              : 0;
}
