/* PyTorch as a source. */
#include "native.h"

#include <stdatomic.h>

#include "base/util.h"
#include "checksum.h"
#include "groups.h"
#include "loader.h"
#include "memory.h"
#include "observer/aten.h"
#include "observer/collective_time.h"
#include "observer/observer.h"
#include "profiler_flag.h"
#include "runtime/thread.h"
#include "sidetrace_private.h"

#define BUILD_TIMEOUT_NS INT64_C(300000000000)

/* Empty if the observer works. It is written before the source is registered. */
static char unsupported[256];

/* What the capture will lack, if its reason is set. Only the source's calls use these. */
static struct sidetrace_source_call missing;
static bool misses_memory;

static void *build(void *unused)
{
    thread_become_background("sidetrace-load");
    loader_load(&(struct sidetrace_source_call){0});
    return unused;
}

/* If the thread cannot be had, the next capture that needs the add-on builds it. */
static void build_in_background(void)
{
    static _Atomic pid_t begun_in; /* orders nothing */
    if (!loader_loaded() && loader_has_plan() && atomic_exchange(&begun_in, getpid()) != getpid())
        thread_start(build, NULL);
}

static int prepare(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    if (unsupported[0]) {
        COPY_STRING(call->reason, "unsupported");
        COPY_STRING(call->message, unsupported);
        return -ENOTSUP;
    }
    missing = (struct sidetrace_source_call){0};
    bool wants_memory = call->request->memory || sidetrace_private_memory()->is_kept();
    if (wants_memory || groups_newest())
        loader_load(&missing);
    misses_memory = wants_memory && missing.reason[0];
    return 0;
}

static int start(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    /* A group keeps its hook for good, so a capture alone, after which idle is free, adds none. */
    observer_follow_groups(sidetrace_private_flight_is_on() ? groups_newest : NULL);
    observer_has_missed_addon();
    observer_configure(call->request);
    /* It slows Inductor's launches, so not for the flight recorder's own, endless request. */
    const struct sidetrace_request *request = call->request;
    profiler_flag_want(
        (request->activities & SIDETRACE_CPU_OP) &&
        (!sidetrace_private_flight_is_on() || request->steps > 0 || request->duration_ns > 0));
    const char *lack = memory_watch(request->memory);
    if (lack) {
        COPY_STRING(missing.reason, "no_memory_events");
        COPY_STRING(missing.message, lack);
        misses_memory = true;
    }
    return 0;
}

static int stop(void *Py_UNUSED(context), struct sidetrace_source_call *Py_UNUSED(call))
{
    profiler_flag_want(false);
    memory_watch(false);
    observer_configure(NULL);
    return 0;
}

static void tell_missing(struct sidetrace_source_call *call, const char *lack)
{
    COPY_STRING(call->reason, missing.reason);
    snprintf(call->message, sizeof call->message, "%s%.*s", lack,
             (int)(sizeof call->message - strlen(lack) - 1), missing.message);
}

/* Missing allocations fail here and not in `start`, so that the operators are still recorded. */
static int flush(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    if (misses_memory)
        tell_missing(call, loader_loaded() ? "" : "Allocations were not recorded. ");
    return misses_memory ? -ENOTSUP : 0;
}

static int release(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    if (observer_has_missed_addon() && !missing.reason[0]) {
        COPY_STRING(missing.reason, "no_addon");
        COPY_STRING(missing.message, "The PyTorch add-on was not built yet. Ask again.");
        build_in_background();
    }
    if (missing.reason[0] && !misses_memory)
        tell_missing(call, "Collectives lack their groups and sizes. ");
    return 0;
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
    .release = release,
};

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

static void call_probe(void *probe)
{
    Py_XDECREF(PyObject_CallNoArgs(probe));
}

/* Takes the name of PyTorch's release, its library's path or None if it is too old, and a probe. */
static PyObject *add_pytorch(PyObject *Py_UNUSED(module), PyObject *given)
{
    static bool is_added; /* an import guards it */
    const char *version;
    PyObject *library;
    PyObject *probe;
    if (!PyArg_ParseTuple(given, "sOO", &version, &library, &probe))
        return NULL;
    if (is_added)
        Py_RETURN_NONE;
    is_added = true;
    const char *cause = !PyBytes_Check(library)
                            ? "it is older than 2.4"
                            : aten_attach(PyBytes_AS_STRING(library), call_probe, probe);
    PyErr_Clear(); /* the cause tells of it */
    if (!cause && !observer_prepare())
        return PyErr_NoMemory();
    if (cause)
        snprintf(unsupported, sizeof unsupported,
                 "PyTorch %.40s failed the observer's self-test: %s. Use a release from 2.4 on, "
                 "with a sidetrace that is as recent.",
                 version, cause);
    int err = sidetrace_source_register(&source);
    if (err)
        return PyErr_Format(PyExc_RuntimeError, "the source could not be registered: %s",
                            strerror(-err));
    Py_RETURN_NONE;
}

static PyObject *plan_addon(PyObject *Py_UNUSED(module), PyObject *given)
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
    PyThreadState *thread = PyEval_SaveThread();
    if (checksum_matches(PyBytes_AS_STRING(library)))
        loader_load(&(struct sidetrace_source_call){0});
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

/* None, or why it does not work. */
static PyObject *check_observer(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return unsupported[0] ? PyUnicode_FromFormat("%s", unsupported) : Py_NewRef(Py_None);
}

/* None, or why it cannot be loaded. */
static PyObject *load_addon(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    struct sidetrace_source_call call = {0};
    PyThreadState *thread = PyEval_SaveThread();
    const struct addon *addon = loader_load(&call);
    PyEval_RestoreThread(thread);
    return addon ? Py_NewRef(Py_None) : PyUnicode_FromFormat("%s", call.message);
}

static PyObject *is_addon_intact(PyObject *Py_UNUSED(module), PyObject *path)
{
    const char *bytes = PyBytes_AsString(path);
    return bytes ? PyBool_FromLong(checksum_matches(bytes)) : NULL;
}

static PyObject *note_group(PyObject *module, PyObject *name)
{
    PyThreadState *thread = PyEval_SaveThread();
    build_in_background();
    PyEval_RestoreThread(thread);
    return groups_note(module, name);
}

static PyObject *time_collectives(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    if (aten.types && !unsupported[0])
        collective_time_start();
    Py_RETURN_NONE;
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
    {"plan_addon", plan_addon, METH_VARARGS, NULL},
    {"check_observer", check_observer, METH_NOARGS, NULL},
    {"load_addon", load_addon, METH_NOARGS, NULL},
    {"is_addon_intact", is_addon_intact, METH_O, NULL},
    {"note_group", note_group, METH_O, NULL},
    {"time_collectives", time_collectives, METH_NOARGS, NULL},
    {"hold_loader", hold_loader, METH_O, NULL},
    {0},
};

int pytorch_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
