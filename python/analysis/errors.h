#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/error.h"

/* As an OSError. Gives NULL. */
static inline PyObject *raise_error(const struct error *error)
{
    PyObject *cause = Py_BuildValue("iN", -error->code, PyUnicode_DecodeFSDefault(error->text));
    if (cause)
        PyErr_SetObject(PyExc_OSError, cause);
    Py_XDECREF(cause);
    return NULL;
}
