/* PyTorch as a source. */
#include "native.h"

#include "base/util.h"
#include "checksum.h"
#include "groups.h"
#include "loader.h"
#include "memory.h"
#include "profiler_flag.h"
#include "runtime/thread.h"
#include "sidetrace_private.h"

#define BUILD_TIMEOUT_NS INT64_C(300000000000)

static const char *missing_memory; /* only the source's calls use it, one at a time */

static int prepare(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    return loader_load(call) ? 0 : -ENOEXEC;
}

static int start(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    /* A group keeps its hook for good, so a capture alone, after which idle is free, adds none. */
    loader_loaded()->follow_groups(sidetrace_private_flight_is_on() ? groups_newest : NULL);
    if (!loader_configure(call->request))
        return -EIO;
    /* It slows Inductor's launches, so not for the flight recorder's own, endless request. */
    const struct sidetrace_request *request = call->request;
    profiler_flag_want(
        (request->activities & SIDETRACE_CPU_OP) &&
        (!sidetrace_private_flight_is_on() || request->steps > 0 || request->duration_ns > 0));
    missing_memory = memory_watch(call->request->memory);
    return 0;
}

static int stop(void *Py_UNUSED(context), struct sidetrace_source_call *Py_UNUSED(call))
{
    profiler_flag_want(false);
    memory_watch(false);
    return loader_configure(NULL) ? 0 : -EIO;
}

/* Missing allocations fail here and not in `start`, so that the operators are still recorded. */
static int flush(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    if (!missing_memory)
        return 0;
    COPY_STRING(call->reason, "no_memory_events");
    COPY_STRING(call->message, missing_memory);
    return -ENOTSUP;
}

/* It has no toggle: the callback stays on, so that toggling on holds from the very next operator.
 */
static const struct sidetrace_source source = {
    .size = sizeof source,
    .version = SIDETRACE_SOURCE_VERSION,
    .name = "pytorch",
    .activities = SIDETRACE_CPU_OP | SIDETRACE_USER_ANNOTATION | SIDETRACE_CPU_INSTANT_EVENT,
    .prepare_timeout_ns = BUILD_TIMEOUT_NS,
    .prepare = prepare,
    .start = start,
    .stop = stop,
    .flush = flush,
};

static void *build_early(void *unused)
{
    thread_become_background("sidetrace-load");
    loader_load(&(struct sidetrace_source_call){0});
    return unused;
}

/* Copies a list of bytes, for the life of the process. */
static char **copy_strings(PyObject *list)
{
    size_t count = (size_t)PyList_GET_SIZE(list);
    size_t size = (count + 1) * sizeof(char *);
    for (size_t at = 0; at < count; at++) {
        if (!PyBytes_AsString(PyList_GET_ITEM(list, at)))
            return NULL;
        size += (size_t)PyBytes_GET_SIZE(PyList_GET_ITEM(list, at)) + 1;
    }
    char **strings = (char **)calloc(1, size);
    if (!strings)
        return (char **)PyErr_NoMemory();
    char *room = (char *)(strings + count + 1);
    for (size_t at = 0; at < count; at++) {
        strings[at] = room;
        room = stpcpy(room, PyBytes_AS_STRING(PyList_GET_ITEM(list, at))) + 1;
    }
    return strings;
}

static PyObject *add_pytorch(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *library;
    PyObject *command_list;
    PyObject *environment_list;
    if (!PyArg_ParseTuple(given, "SO!O!", &library, &PyList_Type, &command_list, &PyList_Type,
                          &environment_list))
        return NULL;
    if (loader_has_plan())
        Py_RETURN_NONE;
    char **command = copy_strings(command_list);
    char **environment = command ? copy_strings(environment_list) : NULL;
    if (!environment) {
        free((void *)command);
        return NULL;
    }
    loader_plan(PyBytes_AS_STRING(Py_NewRef(library)), command, environment);
    int err = sidetrace_source_register(&source);
    if (err)
        return PyErr_Format(PyExc_RuntimeError, "the source could not be registered: %s",
                            strerror(-err));
    /* If the thread cannot be had, the first capture does the build. */
    PyThreadState *thread = PyEval_SaveThread();
    if (checksum_matches(PyBytes_AS_STRING(library)))
        loader_load(&(struct sidetrace_source_call){0});
    else
        thread_start(build_early, NULL);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* None, or why it cannot be loaded. */
static PyObject *load_observer(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    struct sidetrace_source_call call = {0};
    PyThreadState *thread = PyEval_SaveThread();
    const struct observer *observer = loader_load(&call);
    PyEval_RestoreThread(thread);
    return observer ? Py_NewRef(Py_None) : PyUnicode_FromFormat("%s", call.message);
}

static PyObject *is_observer_intact(PyObject *Py_UNUSED(module), PyObject *path)
{
    const char *bytes = PyBytes_AsString(path);
    return bytes ? PyBool_FromLong(checksum_matches(bytes)) : NULL;
}

static PyObject *hold_loader(PyObject *Py_UNUSED(module), PyObject *is_held)
{
    PyThreadState *thread = is_held == Py_True ? PyEval_SaveThread() : NULL;
    loader_hold(is_held == Py_True);
    if (thread)
        PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"add_pytorch", add_pytorch, METH_VARARGS, NULL},
    {"load_observer", load_observer, METH_NOARGS, NULL},
    {"is_observer_intact", is_observer_intact, METH_O, NULL},
    {"note_group", groups_note, METH_O, NULL},
    {"hold_loader", hold_loader, METH_O, NULL},
    {0},
};

int pytorch_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
