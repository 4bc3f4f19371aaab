/* What holds for the whole process: toggles, callbacks, the server, plug-ins, the rank and exit. */
#include "native.h"

#include <dlfcn.h>

#include "loader.h"
#include "model/metadata.h"
#include "model/step_record.h"
#include "sidetrace_private.h"

static PyObject *own_module; /* fixed */
/* Guarded by its critical section. */
static PyObject *stage_callback;
static PyObject *log_callback;

static PyObject *parse_activities(PyObject *Py_UNUSED(module), PyObject *given)
{
    const char *list;
    uint64_t activities;
    char message[1024];
    if (!PyArg_ParseTuple(given, "s", &list))
        return NULL;
    if (sidetrace_parse_activities(list, &activities, message, sizeof message) != 0)
        return PyErr_Format(PyExc_ValueError, "%s", message);
    return PyLong_FromUnsignedLongLong(activities);
}

static PyObject *switch_activities(PyObject *given, void (*apply)(uint64_t activities, bool value))
{
    unsigned long long activities;
    int value;
    if (!PyArg_ParseTuple(given, "Kp", &activities, &value))
        return NULL;
    apply(activities, value);
    Py_RETURN_NONE;
}

static void set_paused(uint64_t activities, bool is_paused)
{
    (is_paused ? sidetrace_pause : sidetrace_resume)(activities);
}

static PyObject *toggle(PyObject *Py_UNUSED(module), PyObject *given)
{
    return switch_activities(given, sidetrace_toggle);
}

static PyObject *pause_or_resume(PyObject *Py_UNUSED(module), PyObject *given)
{
    return switch_activities(given, set_paused);
}

static void replace_callback(PyObject **kept, PyObject *callback)
{
    BEGIN_CRITICAL_SECTION(own_module);
    Py_XSETREF(*kept, callback != Py_None ? Py_NewRef(callback) : NULL);
    END_CRITICAL_SECTION();
}

/* Takes over the reference to `text`. */
static void call_back(PyObject *const *kept, const char *word, PyObject *text)
{
    PyObject *callback;
    BEGIN_CRITICAL_SECTION(own_module);
    callback = Py_XNewRef(*kept); /* it may replace itself */
    END_CRITICAL_SECTION();
    PyObject *result = callback && text ? PyObject_CallFunction(callback, "sO", word, text) : NULL;
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(callback);
    Py_XDECREF(result);
    Py_XDECREF(text);
    Py_XDECREF(callback);
}

static void forward_stage(void *Py_UNUSED(context), enum sidetrace_stage entered,
                          const struct sidetrace_report *report)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *json = report_as_json(report);
    call_back(&stage_callback, sidetrace_stage_name(entered), json);
    PyGILState_Release(gil);
}

static void forward_log(void *Py_UNUSED(context), enum sidetrace_log_level level, const char *line)
{
    static const char *const level_names[] = {"info", "warning", "error"};
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *text = PyUnicode_DecodeUTF8(line, (Py_ssize_t)strlen(line), "backslashreplace");
    call_back(&log_callback, level_names[level], text);
    PyGILState_Release(gil);
}

static PyObject *on_stage(PyObject *Py_UNUSED(module), PyObject *callback)
{
    sidetrace_on_stage(callback != Py_None ? forward_stage : NULL, NULL);
    replace_callback(&stage_callback, callback);
    Py_RETURN_NONE;
}

static PyObject *on_log(PyObject *Py_UNUSED(module), PyObject *callback)
{
    sidetrace_on_log(callback != Py_None ? forward_log : NULL, NULL);
    replace_callback(&log_callback, callback);
    Py_RETURN_NONE;
}

static PyObject *start_server(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    PyThreadState *thread = PyEval_SaveThread();
    int err = sidetrace_start_server();
    PyEval_RestoreThread(thread);
    if (err == 0)
        Py_RETURN_NONE;
    errno = -err;
    return PyErr_SetFromErrnoWithFilename(PyExc_OSError, getenv("SIDETRACE_DIR"));
}

static PyObject *start_dynolog(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    errno = -sidetrace_start_dynolog();
    return errno == 0 ? Py_NewRef(Py_None) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *load_plugin(PyObject *Py_UNUSED(module), PyObject *given)
{
    const char *path;
    if (!PyArg_ParseTuple(given, "y", &path))
        return NULL;
    char message[1024];
    PyThreadState *thread = PyEval_SaveThread();
    int err = sidetrace_load_plugin(path, message, sizeof message);
    PyEval_RestoreThread(thread);
    if (err == 0)
        Py_RETURN_NONE;
    PyObject *cause = Py_BuildValue("iN", -err, PyUnicode_DecodeFSDefault(message));
    if (cause)
        PyErr_SetObject(PyExc_OSError, cause);
    Py_XDECREF(cause);
    return NULL;
}

/* The path of the library that is loaded, or None if it was built without NVTX. */
static PyObject *nvtx_library(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    Dl_info library;
    void *handle = dladdr(sidetrace_version(), &library)
                       ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                       : NULL;
    if (!handle || !dlsym(handle, "InitializeInjectionNvtx2"))
        Py_RETURN_NONE;
    return PyUnicode_DecodeFSDefault(library.dli_fname);
}

/* Gives the value of SIDETRACE_PARENT. */
static PyObject *link_processes(PyObject *Py_UNUSED(module), PyObject *starts_thread)
{
    if (starts_thread == Py_True)
        sidetrace_link_processes();
    else
        sidetrace_private_link_dormant();
    return Py_BuildValue("z", getenv("SIDETRACE_PARENT"));
}

static PyObject *note_instrumented(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    PyThreadState *thread =
        PyEval_SaveThread(); /* the flight recorder may start, and its sources */
    sidetrace_private_note_instrumented();
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *step_by(PyObject *Py_UNUSED(module), PyObject *given)
{
    int stepper;
    const char *source;
    long long number = SIDETRACE_UNSET;
    if (!PyArg_ParseTuple(given, "iy|L", &stepper, &source, &number))
        return NULL;
    sidetrace_private_step((enum sidetrace_private_stepper)stepper, source, number);
    Py_RETURN_NONE;
}

static PyObject *note_actor(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    sidetrace_private_note_actor();
    Py_RETURN_NONE;
}

static PyObject *account(PyObject *Py_UNUSED(module), PyObject *given)
{
    unsigned part;
    long long time_ns;
    if (!PyArg_ParseTuple(given, "IL", &part, &time_ns))
        return NULL;
    sidetrace_private_account(part, time_ns);
    Py_RETURN_NONE;
}

static PyObject *claim_steps(PyObject *Py_UNUSED(module), PyObject *given)
{
    int stepper;
    if (!PyArg_ParseTuple(given, "i", &stepper))
        return NULL;
    sidetrace_private_claim_steps((enum sidetrace_private_stepper)stepper);
    Py_RETURN_NONE;
}

static PyObject *set_rank(PyObject *Py_UNUSED(module), PyObject *given)
{
    int rank;
    int world_size;
    const char *backend;
    if (!PyArg_ParseTuple(given, "iis", &rank, &world_size, &backend))
        return NULL;
    if (sidetrace_set_rank(rank, world_size, backend) != 0)
        return PyErr_Format(PyExc_ValueError, "rank %d is not one of %d", rank, world_size);
    Py_RETURN_NONE;
}

static PyObject *set_version(PyObject *Py_UNUSED(module), PyObject *given)
{
    const char *name;
    const char *number;
    if (!PyArg_ParseTuple(given, "ss", &name, &number))
        return NULL;
    sidetrace_private_set_version(name, number);
    Py_RETURN_NONE;
}

static PyObject *hook_is_off(PyObject *Py_UNUSED(module), PyObject *message)
{
    const char *text = PyBytes_AsString(message);
    if (!text)
        return NULL;
    sidetrace_private_hook_is_off(text);
    Py_RETURN_NONE;
}

/* This and the next give 0 or an errno. */
static PyObject *add_metadata(PyObject *Py_UNUSED(module), PyObject *given)
{
    const char *key;
    const char *json;
    if (!PyArg_ParseTuple(given, "ss", &key, &json))
        return NULL;
    return PyLong_FromLong(-sidetrace_add_metadata(key, json));
}

static PyObject *check_metadata(PyObject *Py_UNUSED(module), PyObject *given)
{
    const char *key;
    const char *json;
    if (!PyArg_ParseTuple(given, "ss", &key, &json))
        return NULL;
    return PyLong_FromLong(-metadata_check(text_of(key), text_of(json)));
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    PyThreadState *thread = PyEval_SaveThread();
    sidetrace_private_exit();
    loader_close();
    PyEval_RestoreThread(thread);
    /* The interpreter is about to go. */
    BEGIN_CRITICAL_SECTION(own_module);
    if (stage_callback)
        sidetrace_on_stage(NULL, NULL);
    if (log_callback)
        sidetrace_on_log(NULL, NULL);
    END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"parse_activities", parse_activities, METH_VARARGS, NULL},
    {"toggle", toggle, METH_VARARGS, NULL},
    {"pause", pause_or_resume, METH_VARARGS, NULL},
    {"on_stage", on_stage, METH_O, NULL},
    {"on_log", on_log, METH_O, NULL},
    {"start_server", start_server, METH_NOARGS, NULL},
    {"start_dynolog", start_dynolog, METH_NOARGS, NULL},
    {"load_plugin", load_plugin, METH_VARARGS, NULL},
    {"nvtx_library", nvtx_library, METH_NOARGS, NULL},
    {"link_processes", link_processes, METH_O, NULL},
    {"note_instrumented", note_instrumented, METH_NOARGS, NULL},
    {"step_by", step_by, METH_VARARGS, NULL},
    {"note_actor", note_actor, METH_NOARGS, NULL},
    {"account", account, METH_VARARGS, NULL},
    {"claim_steps", claim_steps, METH_VARARGS, NULL},
    {"set_rank", set_rank, METH_VARARGS, NULL},
    {"set_version", set_version, METH_VARARGS, NULL},
    {"hook_is_off", hook_is_off, METH_O, NULL},
    {"add_metadata", add_metadata, METH_VARARGS, NULL},
    {"check_metadata", check_metadata, METH_VARARGS, NULL},
    {"finish", finish, METH_NOARGS, NULL},
    {0},
};

static void run_without_gil(void (*function)(void))
{
    /* Not PyGILState_Check, which says yes to any thread once there has been a subinterpreter. */
    PyThreadState *own = PyGILState_GetThisThreadState();
    bool has_gil = own && own == _PyThreadState_UncheckedGet();
    if (has_gil)
        PyEval_SaveThread();
    function();
    if (has_gil)
        PyEval_RestoreThread(own);
}

int process_add(PyObject *module)
{
    sidetrace_private_set_gil_runner(run_without_gil);
    own_module = Py_NewRef(module);
    return PyModule_AddFunctions(module, functions) ||
                   PyModule_AddIntConstant(module, "BY_JIT", SIDETRACE_PRIVATE_BY_JIT) ||
                   PyModule_AddIntConstant(module, "BY_FRAMEWORK",
                                           SIDETRACE_PRIVATE_BY_FRAMEWORK) ||
                   PyModule_AddIntMacro(module, STEP_DATA) ||
                   PyModule_AddIntMacro(module, STEP_EXCUSED) ||
                   PyModule_AddIntConstant(module, "BY_SYNC", SIDETRACE_PRIVATE_BY_SYNC) ||
                   PyModule_AddIntConstant(module, "BY_ANNOTATION",
                                           SIDETRACE_PRIVATE_BY_ANNOTATION) ||
                   PyModule_AddIntConstant(module, "BY_PROGRAM", SIDETRACE_PRIVATE_BY_PROGRAM) ||
                   PyModule_AddIntConstant(module, "BY_CHOICE", SIDETRACE_PRIVATE_BY_CHOICE)
               ? -1
               : 0;
}
