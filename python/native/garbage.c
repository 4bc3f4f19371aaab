/* Garbage collections as spans. The callback is always installed: to add it for each capture, a
 * background thread would need the GIL before the window could open. */
#include "native.h"

#include "model/step_record.h"
#include "sidetrace_private.h"

/* These need no lock: collections, with their callbacks, do not overlap. */
static sidetrace_span collection;
static int64_t began_ns;

static int64_t number_in(PyObject *info, const char *key)
{
    int overflow;
    PyObject *value = PyDict_GetItemString(info, key);
    return value && PyLong_Check(value) ? PyLong_AsLongLongAndOverflow(value, &overflow) : -1;
}

static PyObject *note_collection(PyObject *Py_UNUSED(module), PyObject *const *given,
                                 Py_ssize_t count)
{
    bool is_recording = sidetrace_is_recording(SIDETRACE_USER_ANNOTATION);
    if (count != 2 || !PyUnicode_Check(given[0]) || !PyDict_Check(given[1]))
        Py_RETURN_NONE;
    bool is_start = PyUnicode_CompareWithASCIIString(given[0], "start") == 0;
    if (!is_start && began_ns != 0)
        sidetrace_private_account(STEP_GC, monotonic_ns() - began_ns);
    began_ns = is_start ? monotonic_ns() : 0;
    if (!is_recording && collection.private_epoch == 0)
        Py_RETURN_NONE;
    sidetrace_private_end_gc(collection, number_in(given[1], "collected"));
    collection = is_recording && is_start
                     ? sidetrace_private_begin_gc(number_in(given[1], "generation"))
                     : (sidetrace_span){0};
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"note_collection", AS_METHOD(note_collection), METH_FASTCALL, NULL},
    {0},
};

int garbage_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
