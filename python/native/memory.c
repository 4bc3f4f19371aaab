#include "native.h"

#include <stdatomic.h>

#include "loader.h"
#include "memory.h"
#include "observer/observer.h"
#include "runtime/lock.h"
#include "sites.h"

/* Guards `records_events`, and the add-on's and the library's switches. */
static struct lock lock = LOCK_INIT(LOCK_OBSERVER_MEMORY);
static bool records_events;
static _Atomic bool is_on; /* relaxed: it only saves work */

static void note_allocation(struct sidetrace_private_block *block)
{
    struct allocating_operator current = observer_allocating_operator();
    struct sidetrace_private_site site = site_of_thread(current.is_backward);
    block->operator_name = current.name;
    sidetrace_private_memory()->note_allocation(block, &site);
}

static const char *refresh(void)
{
    const struct sidetrace_private_memory_functions *memory = sidetrace_private_memory();
    bool is_wanted = records_events || memory->is_kept();
    bool has_started = is_wanted && memory->start(records_events);
    observer_follow_allocations(has_started);
    const char *missing = loader_loaded()->watch_memory(has_started ? note_allocation : NULL);
    if (!has_started)
        memory->stop();
    atomic_store_explicit(&is_on, has_started, memory_order_relaxed);
    return is_wanted && !has_started ? "There was no memory to record allocations with." : missing;
}

const char *memory_watch(bool wants_events)
{
    HOLD(&lock);
    records_events = wants_events;
    return loader_loaded() ? refresh() : NULL;
}

bool memory_is_watched(void)
{
    return atomic_load_explicit(&is_on, memory_order_relaxed);
}

/* It waits for the add-on's first build, since the table must have the model's blocks. */
static PyObject *refresh_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    PyThreadState *thread = PyEval_SaveThread();
    if (sidetrace_private_memory()->is_kept())
        loader_load(&(struct sidetrace_source_call){0});
    if (loader_loaded()) {
        HOLD(&lock);
        refresh();
    }
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *watches_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyBool_FromLong(memory_is_watched());
}

/* Takes the arguments of note_kind, with addresses of TensorImpls that the caller keeps alive. */
static PyObject *name_tensors(PyObject *Py_UNUSED(module), PyObject *given)
{
    unsigned char kind;
    PyObject *list;
    int are_all;
    if (!PyArg_ParseTuple(given, "bO!p", &kind, &PyList_Type, &list, &are_all))
        return NULL;
    size_t count = (size_t)PyList_GET_SIZE(list);
    struct sidetrace_private_block *blocks = calloc(count + 1, sizeof *blocks);
    if (!blocks)
        return PyErr_NoMemory();
    for (size_t at = 0; at < count && !PyErr_Occurred(); at++) {
        void *tensor = PyLong_AsVoidPtr(PyList_GET_ITEM(list, at));
        if (tensor)
            loader_loaded()->find_block(tensor, &blocks[at]);
    }
    sidetrace_private_memory()->note_kind(kind, blocks, count, are_all);
    free(blocks);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *set_gpu_limit(PyObject *Py_UNUSED(module), PyObject *given)
{
    unsigned char index;
    long long limit;
    if (!PyArg_ParseTuple(given, "bL", &index, &limit))
        return NULL;
    if (index <= INT8_MAX)
        sidetrace_private_memory()->describe_device(1U + index, -1, limit);
    Py_RETURN_NONE;
}

static void forget_parent(void)
{
    lock_reset(&lock);
    records_events = is_on = false;
}

static PyMethodDef functions[] = {
    {"refresh_memory", refresh_memory, METH_NOARGS, NULL},
    {"watches_memory", watches_memory, METH_NOARGS, NULL},
    {"name_tensors", name_tensors, METH_VARARGS, NULL},
    {"set_gpu_limit", set_gpu_limit, METH_VARARGS, NULL},
    {0},
};

int memory_add(PyObject *module)
{
    pthread_atfork(NULL, NULL, forget_parent);
    return PyModule_AddFunctions(module, functions);
}
