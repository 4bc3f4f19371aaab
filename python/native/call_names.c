#include "call_names.h"

#include "base/map.h"
#include "sidetrace_private.h"

#if PY_MINOR_VERSION == 11
#include <internal/pycore_frame.h> /* the public way to one local copies them all */
#endif
#if PY_MINOR_VERSION < 12
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

enum { MAX_REMEMBERED = 1 << 16 };

/* A code object keeps its own name, above this bit, so the two go away together. */
enum { CALLS_MODULE = 1 };

/* Guarded by the GIL. The maps' keys are made of addresses, which are never followed. */
static Py_ssize_t extra_index = -1;
static PyObject *left_out_directories;
static PyObject *self_name;
static sidetrace_name spare_name;
static struct map c_names;
static struct map module_names;
static struct map module_counts; /* by class */
static uint32_t module_epoch;

bool call_names_open(PyObject *directories)
{
    Py_XSETREF(left_out_directories, directories);
    if (extra_index < 0)
        extra_index = PyUnstable_Eval_RequestCodeExtraIndex(NULL);
    if (!self_name)
        self_name = PyUnicode_InternFromString("self");
    spare_name = sidetrace_intern("<call>");
    return extra_index >= 0 && self_name;
}

static void forget_modules(void)
{
    map_free(&module_names);
    map_free(&module_counts);
}

void call_names_close(void)
{
    map_free(&c_names);
    forget_modules();
}

PRINTF_LIKE(1) static sidetrace_name make_name(const char *format, ...)
{
    char text[LONGEST_CALL_NAME];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    sidetrace_name name = sidetrace_private_intern_call(text, strlen(text));
    return name != 0 ? name : spare_name;
}

static uint64_t key_of(const void *one, const void *other)
{
    return (uintptr_t)one ^ (uintptr_t)other * UINT64_C(0x9e3779b97f4a7c15);
}

static void remember(struct map *map, uint64_t key, uint64_t value)
{
    if (map->count >= MAX_REMEMBERED)
        map_free(map);
    if (value != 0)
        map_put(map, key, value);
}

static const char *without_directory(const char *file)
{
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(left_out_directories); at++) {
        const char *directory = PyBytes_AS_STRING(PyTuple_GET_ITEM(left_out_directories, at));
        if (strncmp(file, directory, strlen(directory)) == 0)
            return file + strlen(directory);
    }
    return file;
}

bool spell_python_call(PyCodeObject *code, char text[LONGEST_CALL_NAME])
{
    PyObject *file = PyUnicode_AsEncodedString(code->co_filename, "utf-8", "backslashreplace");
    PyObject *name =
        file ? PyUnicode_AsEncodedString(code->co_name, "utf-8", "backslashreplace") : NULL;
    if (name)
        snprintf(text, LONGEST_CALL_NAME, "%s(%d): %s", without_directory(PyBytes_AS_STRING(file)),
                 code->co_firstlineno, PyBytes_AS_STRING(name));
    Py_XDECREF(file);
    Py_XDECREF(name);
    PyErr_Clear();
    return name != NULL;
}

static uintptr_t describe_code(PyCodeObject *code)
{
    char text[LONGEST_CALL_NAME];
    if (!spell_python_call(code, text))
        return (uintptr_t)spare_name << 1;
    uintptr_t described = (uintptr_t)make_name("%s", text) << 1;
    if (code->co_argcount > 0 && strstr(text, "nn/modules/module.py(") &&
        PyUnicode_CompareWithASCIIString(code->co_name, "_wrapped_call_impl") == 0)
        described |= CALLS_MODULE;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    if (PyUnstable_Code_SetExtra((PyObject *)code, extra_index, (void *)described) != 0)
        PyErr_Clear();
    return described;
}

/* Borrowed from the frame, or NULL. */
static PyObject *self_in(PyFrameObject *frame)
{
#if PY_MINOR_VERSION == 10
    return frame->f_localsplus[0];
#elif PY_MINOR_VERSION == 11
    return frame->f_frame->localsplus[0];
#else
    PyObject *self = PyFrame_GetVar(frame, self_name);
    if (!self)
        PyErr_Clear();
    Py_XDECREF(self);
    return self;
#endif
}

static sidetrace_name name_of_module(PyObject *module, uint32_t epoch)
{
    if (epoch != module_epoch)
        forget_modules();
    module_epoch = epoch;
    uint64_t key = key_of(module, Py_TYPE(module));
    sidetrace_name name = (sidetrace_name)map_get(&module_names, key);
    if (name != 0)
        return name;
    const char *type = Py_TYPE(module)->tp_name;
    uint64_t type_key = hash_text(text_of(type));
    uint64_t number = map_get(&module_counts, type_key);
    name = make_name("nn.Module: %s_%llu", type, (unsigned long long)number);
    remember(&module_counts, type_key, number + 1);
    remember(&module_names, key, name);
    return name;
}

sidetrace_name name_of_python_call(PyCodeObject *code, PyFrameObject *frame, uint32_t epoch)
{
    void *extra = NULL;
    PyUnstable_Code_GetExtra((PyObject *)code, extra_index, &extra);
    uintptr_t described = extra ? (uintptr_t)extra : describe_code(code);
    if (UNLIKELY(described & CALLS_MODULE)) {
        frame = frame ? frame : PyEval_GetFrame();
        PyObject *module = frame ? self_in(frame) : NULL;
        if (module)
            return name_of_module(module, epoch);
    }
    return (sidetrace_name)(described >> 1);
}

sidetrace_name name_of_c_call(const PyMethodDef *method, const PyTypeObject *owner)
{
    /* Bindings make and free methods as they run, so one address does not tell them apart. */
    uint64_t key = key_of(method, owner) + ((uint64_t)(uintptr_t)method->ml_name << 17);
    sidetrace_name name = (sidetrace_name)map_get(&c_names, key);
    if (name != 0)
        return name;
    name = owner ? make_name("<built-in method %s of %s object>", method->ml_name, owner->tp_name)
                 : make_name("<built-in function %s>", method->ml_name);
    remember(&c_names, key, name);
    return name;
}
