#include "groups.h"

#include <stdatomic.h>

#include "loader.h"

/* Sequentially consistent. Only a holder of the GIL stores it. */
static const struct group_name *_Atomic newest;

const struct group_name *groups_newest(void)
{
    return atomic_load(&newest);
}

PyObject *groups_note(PyObject *Py_UNUSED(module), PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    if (!text)
        return NULL;
    size_t size = strlen(text) + 1;
    struct group_name *group = malloc(sizeof *group + size);
    if (!group)
        return PyErr_NoMemory();
    *group = (struct group_name){atomic_load(&newest), memcpy(group + 1, text, size)};
    atomic_store(&newest, group);
    Py_RETURN_NONE;
}
