/* What sidetrace.load calls. Paths and patterns each end with a NUL. */
#pragma once

#include "errors.h"

/* Gives the files that were read, the summary's text, the findings as rows, and the notes. */
PyObject *summarise(PyObject *module, PyObject *given);
/* A capsule with an ArrowArrayStream. */
PyObject *table_stream(PyObject *module, PyObject *given);
/* Lines of JSON. */
PyObject *table_rows(PyObject *module, PyObject *given);
