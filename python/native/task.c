#include "task.h"

#include <stdatomic.h>

/* Each is stored, for good, before task_current or task_name loads it. Threads that race to store
 * one only leak a reference. */
static PyObject *_Atomic asyncio_name;
static PyObject *_Atomic method_name;
static PyObject *_Atomic get_running_loop;
static PyObject *_Atomic current_task;

static PyObject *interned(PyObject *_Atomic *kept, const char *text)
{
    PyObject *string = atomic_load(kept);
    if (!string && (string = PyUnicode_InternFromString(text)))
        atomic_store(kept, string);
    return string;
}

static bool find_function(PyObject *_Atomic *kept, PyObject *module, const char *name)
{
    PyObject *function = atomic_load(kept);
    if (!function && (function = PyObject_GetAttrString(module, name)))
        atomic_store(kept, function);
    return function != NULL;
}

/* False until the program has imported it. */
static bool find_asyncio(void)
{
    PyObject *name = interned(&asyncio_name, "asyncio");
    PyObject *modules = PyImport_GetModuleDict();
    PyObject *asyncio =
        name && PyDict_Contains(modules, name) == 1 ? PyObject_GetItem(modules, name) : NULL;
    bool is_found = asyncio && find_function(&get_running_loop, asyncio, "_get_running_loop") &&
                    find_function(&current_task, asyncio, "current_task");
    Py_XDECREF(asyncio);
    PyErr_Clear();
    return is_found;
}

PyObject *task_current(void)
{
    /* A task always runs in a context, and most other code in none. */
    if (!PyThreadState_Get()->context || (!current_task && !find_asyncio()))
        return NULL;
    PyObject *loop = PyObject_CallNoArgs(get_running_loop);
    PyObject *task = loop && loop != Py_None ? PyObject_CallOneArg(current_task, loop) : NULL;
    Py_XDECREF(loop);
    if (task == Py_None)
        Py_CLEAR(task);
    PyErr_Clear();
    return task;
}

PyObject *task_name(PyObject *task)
{
    PyObject *method = interned(&method_name, "get_name");
    PyObject *name = method ? PyObject_CallMethodNoArgs(task, method) : NULL;
    if (name && !PyUnicode_Check(name))
        Py_CLEAR(name);
    PyErr_Clear();
    return name;
}
