/* XLA's profiler as a source. Only Python can reach it, so this calls sidetrace._xla.session. */
#include "native.h"

#include "base/eventcount.h"
#include "model/xla.h"
#include "runtime/thread.h"
#include "sidetrace_private.h"

/* A stop collects all that the session holds, also from the devices. */
#define CALL_TIMEOUT_NS (120 * SECOND)
#define GIL_TIMEOUT_NS (5 * SECOND)
#define CHECK_EVERY_NS (250 * MILLISECOND)

static PyObject *session;               /* fixed before the source is registered */
static sidetrace_sink *_Atomic current; /* stored by start, for xla_window_opened_ns */

/* The source's thread sets the first and waits for the timer to clear the second. */
static _Atomic bool timer_must_end;
static _Atomic int timers;
static struct eventcount timer_changed;

static struct sidetrace_source_call remark; /* only the source's calls use it, one at a time */

static int fail(struct sidetrace_source_call *call, const char *message)
{
    COPY_STRING(call->reason, "failed");
    COPY_STRING(call->message, message);
    return -EIO;
}

static bool drop_result(PyObject *result)
{
    if (!result)
        PyErr_Clear();
    Py_XDECREF(result);
    return result != NULL;
}

/* A job that hangs with the GIL is set aside at this call's short deadline. */
static int prepare(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    if (!Py_IsInitialized())
        return fail(call, "Python has ended.");
    PyGILState_Release(PyGILState_Ensure());
    remark = (struct sidetrace_source_call){0};
    return 0;
}

static void *run_timer(void *unused)
{
    thread_become_background("sidetrace-xla");
    for (int64_t due_ns = monotonic_ns() + CHECK_EVERY_NS;;) {
        uint32_t seen = eventcount_read(&timer_changed);
        if (atomic_load(&timer_must_end))
            break;
        if (eventcount_wait(&timer_changed, seen, due_ns))
            continue;
        if (!Py_IsInitialized())
            break;
        PyGILState_STATE gil = PyGILState_Ensure();
        PyObject *next_ns = PyObject_CallMethod(session, "check", NULL);
        due_ns = next_ns && PyLong_Check(next_ns) ? PyLong_AsLongLong(next_ns) : NEVER;
        drop_result(next_ns);
        PyGILState_Release(gil);
    }
    atomic_store(&timers, 0);
    eventcount_notify(&timer_changed);
    return unused;
}

static int stop(void *Py_UNUSED(context), struct sidetrace_source_call *Py_UNUSED(call))
{
    atomic_store(&timer_must_end, true);
    eventcount_notify(&timer_changed);
    eventcount_await_zero(&timer_changed, &timers, NEVER);
    return 0;
}

static int start(void *context, struct sidetrace_source_call *call)
{
    if (!Py_IsInitialized())
        return fail(call, "Python has ended.");
    uint64_t wanted = call->request->activities;
    int host_level = wanted & SIDETRACE_CPU_OP ? 2 : (wanted & SIDETRACE_USER_ANNOTATION) != 0;
    atomic_store(&current, call->sink);
    atomic_store(&timer_must_end, false);
    atomic_store(&timers, 1);
    if (thread_start(run_timer, NULL) != 0)
        return fail(call, "The thread that bounds XLA's session could not be started.");
    PyGILState_STATE gil = PyGILState_Ensure();
    bool has_started = drop_result(
        PyObject_CallMethod(session, "start", "ii", host_level, (wanted & SIDETRACE_GPU) != 0));
    PyGILState_Release(gil);
    if (!has_started)
        stop(context, call);
    return has_started ? 0 : fail(call, "XLA's session could not be started.");
}

static int attach(struct sidetrace_source_call *call, PyObject *result)
{
    const char *xspace;
    Py_ssize_t length;
    int code;
    const char *words[2];
    if (!result || !PyArg_ParseTuple(result, "y#iyy", &xspace, &length, &code, words, words + 1)) {
        PyErr_Clear();
        return fail(call, "XLA's session could not be stopped.");
    }
    PyThreadState *thread = PyEval_SaveThread();
    int err = length > 0 ? sidetrace_private_attach_xspace(call->sink, xspace, (size_t)length) : 0;
    PyEval_RestoreThread(thread);
    if (err == -ENOMEM)
        return fail(call, "There was no memory for a copy of XLA's events.");
    struct sidetrace_source_call *said = code != 0 ? call : &remark;
    COPY_STRING(said->reason, words[0]);
    COPY_STRING(said->message, words[1]);
    return -code;
}

/* Here and not in `stop`, since only this call can say that the job has not used XLA. */
static int flush(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    if (!Py_IsInitialized())
        return fail(call, "Python has ended.");
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(session, "stop", NULL);
    int err = attach(call, result);
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return err;
}

static int release(void *Py_UNUSED(context), struct sidetrace_source_call *call)
{
    COPY_STRING(call->reason, remark.reason);
    COPY_STRING(call->message, remark.message);
    return 0;
}

/* It has no toggle: XLA's session cannot pause. */
static const struct sidetrace_source source = {
    .size = sizeof source,
    .version = SIDETRACE_SOURCE_VERSION,
    .name = XLA_SOURCE,
    .activities = SIDETRACE_CPU_OP | SIDETRACE_USER_ANNOTATION | SIDETRACE_GPU,
    .prepare_timeout_ns = GIL_TIMEOUT_NS,
    .call_timeout_ns = CALL_TIMEOUT_NS,
    .prepare = prepare,
    .start = start,
    .stop = stop,
    .flush = flush,
    .release = release,
};

static PyObject *add_xla(PyObject *Py_UNUSED(module), PyObject *given)
{
    session = Py_NewRef(given);
    int64_t limit_ns = sidetrace_private_add_xla(&source);
    return limit_ns >= 0
               ? PyLong_FromLongLong(limit_ns)
               : PyErr_Format(PyExc_RuntimeError, "the source could not be registered: %s",
                              strerror((int)-limit_ns));
}

/* Valid from the session's `start` until its `stop` returns. */
static PyObject *xla_window_opened_ns(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyLong_FromLongLong(sidetrace_private_window_opened_ns(atomic_load(&current)));
}

static PyObject *leave_gpus_to_xla(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    sidetrace_private_leave_gpus_to_xla();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"add_xla", add_xla, METH_O, NULL},
    {"xla_window_opened_ns", xla_window_opened_ns, METH_NOARGS, NULL},
    {"leave_gpus_to_xla", leave_gpus_to_xla, METH_NOARGS, NULL},
    {0},
};

int xla_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
