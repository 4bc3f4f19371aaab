#pragma once

#include "errors.h"

/* None for a path that is no history. Else its summary as text, and as JSON. */
PyObject *summarise_history(PyObject *module, PyObject *given);
