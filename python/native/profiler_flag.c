#include "native.h"

#include <stdatomic.h>

#include "profiler_flag.h"

/* Sequentially consistent: each store is followed by an update, which reads them all. */
static PyObject *_Atomic globals;
static _Atomic bool is_theirs_on;
static _Atomic bool is_ours_on;
static _Atomic bool is_stale;
static _Atomic bool is_pending; /* in Python's queue */

/* In C, since Dynamo would trace a Python function that came between two of the job's. */
static void update(void)
{
    atomic_store(&is_stale, false);
    bool is_on = atomic_load(&is_theirs_on) || atomic_load(&is_ours_on);
    if (PyDict_SetItemString(atomic_load(&globals), "_is_profiler_enabled",
                             is_on ? Py_True : Py_False) != 0)
        PyErr_Clear();
}

void profiler_flag_catch_up(void)
{
    if (atomic_load(&is_stale))
        update();
}

static int update_when_pending(void *Py_UNUSED(unused))
{
    atomic_store(&is_pending, false);
    profiler_flag_catch_up();
    return 0;
}

void profiler_flag_want(bool is_on)
{
    if (atomic_exchange(&is_ours_on, is_on) == is_on || !atomic_load(&globals))
        return;
    atomic_store(&is_stale, true);
    /* Python's queue is short, and the main thread may be busy for many captures. */
    if (Py_IsInitialized() && !atomic_exchange(&is_pending, true) &&
        Py_AddPendingCall(update_when_pending, NULL) != 0)
        atomic_store(&is_pending, false);
}

/* Takes the module's globals, and whether torch.profiler wants it on. */
static PyObject *share_profiler_flag(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *dictionary;
    int is_on;
    if (!PyArg_ParseTuple(given, "O!p", &PyDict_Type, &dictionary, &is_on))
        return NULL;
    if (!atomic_load(&globals))
        atomic_store(&globals, Py_NewRef(dictionary));
    atomic_store(&is_theirs_on, is_on);
    update();
    Py_RETURN_NONE;
}

/* It stays on if torch.profiler runs too. */
static PyObject *lower_profiler_flag(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    profiler_flag_want(false);
    profiler_flag_catch_up();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"lower_profiler_flag", lower_profiler_flag, METH_NOARGS, NULL},
    {"share_profiler_flag", share_profiler_flag, METH_VARARGS, NULL},
    {0},
};

int profiler_flag_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
