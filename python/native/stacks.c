/* Python's calls as a source. A call that never gets the GIL is set aside at its deadline. */
#include "native.h"

#include "base/util.h"
#include "calls.h"
#include "hooks.h"
#include "sidetrace_private.h"
#include "sidetrace_source.h"

/* Twice what the journal's reader keeps between the times on a row. */
#define NESTING_GAP_NS 8

/* The names of calls are cached under the GIL. */
#ifdef Py_GIL_DISABLED
enum { HAS_GIL = false };
#else
enum { HAS_GIL = true };
#endif

/* Guarded by the GIL. Without it, nothing changes them after the import. */
static PyObject *list_directories;
static PyObject *list_waiting;
static PyObject *recorded_threads;
static pid_t hooked_pid;

static int fail(struct sidetrace_source_call *call, const char *reason, const char *message)
{
    snprintf(call->reason, sizeof call->reason, "%s", reason);
    snprintf(call->message, sizeof call->message, "%s", message);
    return -EIO;
}

static void forget_capture(void)
{
    calls_note_threads_in(NULL);
    Py_CLEAR(recorded_threads);
    call_names_close();
    hooked_pid = 0;
}

static void forget_parent(void)
{
    if (hooked_pid == 0 || hooked_pid == getpid())
        return;
    hooks_remove();
    forget_capture();
}

static int hook(struct sidetrace_source_call *call)
{
    forget_parent();
    hooked_pid = getpid();
    PyObject *directories = PyObject_CallNoArgs(list_directories);
    recorded_threads = directories && call_names_open(directories) ? PySet_New(NULL) : NULL;
    calls_note_threads_in(Py_XNewRef(recorded_threads));
    int err = recorded_threads ? hooks_install() : -EIO;
    if (err == 0)
        return 0;
    PyErr_Clear();
    hooks_remove();
    forget_capture();
    return err == -EBUSY
               ? fail(call, "conflict", "Other tools hold sys.monitoring's identifiers 3 and 4.")
               : fail(call, "failed", "Python refused to report its calls.");
}

static void show_stack(sidetrace_sink *sink, struct sidetrace_timed_span span, PyObject *frames)
{
    struct sidetrace_arg args[] = {
        {.key = sidetrace_intern("clipped"), .type = SIDETRACE_ARG_BOOL, .value.integer = true},
        {.key = sidetrace_intern("unfinished"), .type = SIDETRACE_ARG_BOOL, .value.integer = true},
    };
    char name[LONGEST_CALL_NAME];
    span.name = name;
    span.args = args;
    span.arg_count = COUNT_OF(args);
    span.start_ns += NESTING_GAP_NS * PyList_GET_SIZE(frames);
    span.end_ns -= NESTING_GAP_NS * PyList_GET_SIZE(frames);
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(frames); at++) {
        PyCodeObject *code = PyFrame_GetCode((PyFrameObject *)PyList_GET_ITEM(frames, at));
        if (spell_python_call(code, name))
            sidetrace_sink_span(sink, &span);
        Py_DECREF(code);
        span.start_ns -= NESTING_GAP_NS;
        span.end_ns += NESTING_GAP_NS;
    }
}

/* A thread that made no call in the window could not record where it was. */
static void show_waiting_threads(sidetrace_sink *sink, PyObject *waiting)
{
    struct sidetrace_timed_span span = {.size = sizeof span, .activity = SIDETRACE_PYTHON_FUNCTION};
    if (sidetrace_sink_window(sink, &span.start_ns, &span.end_ns) != 0)
        return;
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(waiting); at++) {
        const char *title;
        PyObject *frames;
        if (!PyArg_ParseTuple(PyList_GET_ITEM(waiting, at), "yO!", &title, &PyList_Type, &frames))
            return;
        span.row = sidetrace_private_intern_call(title, strlen(title));
        show_stack(sink, span, frames);
    }
}

static int unhook(struct sidetrace_source_call *call)
{
    bool was_alone = hooks_remove();
    if (was_alone && call->activities != 0) {
        PyObject *waiting = PyObject_CallOneArg(list_waiting, recorded_threads);
        if (waiting)
            show_waiting_threads(call->sink, waiting);
        Py_XDECREF(waiting);
        PyErr_Clear();
    }
    forget_capture();
    return was_alone ? 0
                     : fail(call, "conflict",
                            "Another profiler was in use, so some Python calls are missing.");
}

static int with_gil(int (*work)(struct sidetrace_source_call *), struct sidetrace_source_call *call)
{
    if (!Py_IsInitialized())
        return fail(call, "failed", "Python has ended.");
    PyGILState_STATE gil = PyGILState_Ensure();
    int err = work(call);
    PyGILState_Release(gil);
    return err;
}

static int start(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    return HAS_GIL ? with_gil(hook, call)
                   : fail(call, "free_threaded",
                          "Python's calls cannot be recorded in a free-threaded build. Samples "
                          "show its stacks.");
}

static int stop(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    return HAS_GIL ? with_gil(unhook, call) : 0;
}

/* It has no toggle: the hooks stay, so that toggling on holds from the very next call. */
static const struct sidetrace_source source = {
    .size = sizeof source,
    .version = SIDETRACE_SOURCE_VERSION,
    .name = "python",
    .activities = SIDETRACE_PYTHON_FUNCTION,
    .start = start,
    .stop = stop,
};

static PyObject *add_stacks(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *directories;
    PyObject *waiting;
    if (!PyArg_ParseTuple(given, "OO", &directories, &waiting))
        return NULL;
    Py_XSETREF(list_directories, Py_NewRef(directories));
    Py_XSETREF(list_waiting, Py_NewRef(waiting));
    sidetrace_source_register(&source); /* a full table must not fail the import */
    Py_RETURN_NONE;
}

static PyObject *unhook_child(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    /* A child that has joined the capture keeps the hooks, since its source starts later. */
    if (!sidetrace_is_recording(SIDETRACE_PYTHON_FUNCTION))
        forget_parent();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"add_stacks", add_stacks, METH_VARARGS, NULL},
    {"unhook_child", unhook_child, METH_NOARGS, NULL},
    {0},
};

int stacks_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
