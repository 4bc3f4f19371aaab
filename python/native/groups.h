/* The names of PyTorch's process groups, kept for the add-on, which may be loaded later. */
#pragma once

#include "native.h"

struct group_name;

const struct group_name *groups_newest(void);
PyObject *groups_note(PyObject *module, PyObject *name);
