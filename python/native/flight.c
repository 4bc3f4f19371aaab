/* Turning the flight recorder on and off. */
#include "native.h"

#include "sidetrace_private.h"

static PyObject *start_flight(PyObject *Py_UNUSED(module), PyObject *fields)
{
    struct sidetrace_flight flight = {.size = sizeof flight};
    char message[1024];
    PyObject *field;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Next(fields, &position, &field, &value);) {
        const char *name = PyUnicode_AsUTF8(field);
        const char *text = name ? PyBytes_AsString(value) : NULL;
        if (!text)
            return NULL;
        if (sidetrace_flight_set(&flight, name, text, message, sizeof message) != 0)
            return PyErr_Format(PyExc_ValueError, "%s", message);
    }
    PyThreadState *thread = PyEval_SaveThread();
    int err = sidetrace_start_flight(&flight, message, sizeof message);
    PyEval_RestoreThread(thread);
    return err ? PyErr_Format(err == -EINVAL ? PyExc_ValueError : PyExc_OSError, "%s", message)
               : Py_NewRef(Py_None);
}

static PyObject *stop_flight(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    PyThreadState *thread = PyEval_SaveThread();
    sidetrace_stop_flight();
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *crashed(PyObject *Py_UNUSED(module), PyObject *message)
{
    const char *text = PyBytes_AsString(message);
    sidetrace_private_crashed(text);
    return text ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {{"start_flight", start_flight, METH_O, NULL},
                                  {"stop_flight", stop_flight, METH_NOARGS, NULL},
                                  {"crashed", crashed, METH_O, NULL},
                                  {0}};

int flight_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
