/* Tells the library where this Python keeps its stacks. Only this file sees Python's internals. */
#include <patchlevel.h>

#if PY_VERSION_HEX < 0x030f0000 && !defined(PYPY_VERSION) && __has_include(<internal/pycore_interp.h>)
#define KNOWS_LAYOUT
#define Py_BUILD_CORE_MODULE
#endif

#include "native.h"

#include <pthread.h>
#include <sys/syscall.h>

#include "base/safe_read.h"
#include "stacks/layout.h"

#ifdef KNOWS_LAYOUT
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#endif

_Static_assert(sizeof(PyCodeObject) <= MAX_CODE_HEADER &&
                   sizeof(PyUnicodeObject) <= MAX_STRING_HEADER,
               "the walker copies their headers");

static bool is_in_runtime(const void *address)
{
    return (uintptr_t)address - (uintptr_t)&_PyRuntime < sizeof _PyRuntime;
}

static void describe_threads(struct python_layout *layout)
{
    PyInterpreterState *interpreter = PyInterpreterState_Main();
#if PY_VERSION_HEX >= 0x030c0000
    struct _gil_runtime_state *gil = interpreter->ceval.gil;
#else
    struct _gil_runtime_state *gil = &interpreter->runtime->ceval.gil;
#endif
    layout->are_static = is_in_runtime(interpreter) && is_in_runtime(gil);
    layout->gil = (uintptr_t)gil;
    layout->gil_end = (uintptr_t)(gil + 1);
    layout->gil_locked = (uintptr_t)&gil->locked;
    layout->gil_holder = (uintptr_t)&gil->last_holder;
    layout->thread.next = offsetof(PyThreadState, next);
    layout->thread.pthread = offsetof(PyThreadState, thread_id);
    layout->thread.cframe_frame = NO_MEMBER;
#if PY_VERSION_HEX >= 0x030d0000
    layout->first_thread = (uintptr_t)&interpreter->threads.head;
    layout->thread.frame = offsetof(PyThreadState, current_frame);
#elif PY_VERSION_HEX >= 0x030b0000
    layout->first_thread = (uintptr_t)&interpreter->threads.head;
    layout->thread.frame = offsetof(PyThreadState, cframe);
    layout->thread.cframe_frame = offsetof(_PyCFrame, current_frame);
#else
    layout->first_thread = (uintptr_t)&interpreter->tstate_head;
    layout->thread.frame = offsetof(PyThreadState, frame);
#endif
}

static void describe_frames(struct python_layout *layout)
{
    layout->frame.state = layout->frame.owner = layout->frame.bytecode_index = NO_MEMBER;
    layout->frame.has_shims = PY_VERSION_HEX >= 0x030c0000;
#if PY_VERSION_HEX >= 0x030b0000 && PY_VERSION_HEX < 0x030e0000
    layout->frame.stack_top = offsetof(_PyInterpreterFrame, stacktop);
#else
    layout->frame.stack_top = NO_MEMBER;
#endif
#if PY_VERSION_HEX >= 0x030b0000
    layout->frame.previous = offsetof(_PyInterpreterFrame, previous);
    layout->frame.owner = offsetof(_PyInterpreterFrame, owner);
#else
    layout->frame.previous = offsetof(PyFrameObject, f_back);
    layout->frame.state = offsetof(PyFrameObject, f_state);
#endif
#if PY_VERSION_HEX >= 0x030d0000
    layout->frame.code = offsetof(_PyInterpreterFrame, f_executable);
    layout->frame.instruction = offsetof(_PyInterpreterFrame, instr_ptr);
#elif PY_VERSION_HEX >= 0x030b0000
    layout->frame.code = offsetof(_PyInterpreterFrame, f_code);
    layout->frame.instruction = offsetof(_PyInterpreterFrame, prev_instr);
#else
    layout->frame.code = offsetof(PyFrameObject, f_code);
    layout->frame.instruction = offsetof(PyFrameObject, f_lasti);
#endif
}

/* The count of a freed object is 0, or the allocator has put a pointer in its place. */
static bool is_alive(PyObject *object)
{
#if defined(Py_GIL_DISABLED)
    return Py_REFCNT(object) > 0; /* the pointer goes elsewhere */
#elif PY_VERSION_HEX >= 0x030e0000
    return object->ob_refcnt > 0 && object->ob_overflow == 0;
#else
    /* An extension built for 3.11 counts an immortal object on past UINT32_MAX. */
    return object->ob_refcnt > 0 && object->ob_refcnt <= 2 * (int64_t)UINT32_MAX;
#endif
}

static bool has_flag(const PyTypeObject *type, unsigned long flag)
{
    unsigned long flags = 0;
    safe_read(&flags, (uintptr_t)type + offsetof(PyTypeObject, tp_flags), sizeof flags);
    return flags & flag;
}

static bool is_object(const void *header, enum python_type wanted)
{
    PyObject *object = (PyObject *)header;
    const PyTypeObject *type = Py_TYPE(object);
    if (!is_alive(object))
        return false;
    if (wanted == PYTHON_STRING)
        return type == &PyUnicode_Type || has_flag(type, Py_TPFLAGS_UNICODE_SUBCLASS);
    if (wanted == PYTHON_BYTES)
        return type == &PyBytes_Type || has_flag(type, Py_TPFLAGS_BYTES_SUBCLASS);
    return type == &PyCode_Type;
}

static void describe_code(struct python_layout *layout)
{
    layout->code.header_size = sizeof(PyCodeObject);
    layout->code.name = offsetof(PyCodeObject, co_name);
    layout->code.file = offsetof(PyCodeObject, co_filename);
    layout->code.line_table = offsetof(PyCodeObject, co_linetable);
    layout->code.first_line = offsetof(PyCodeObject, co_firstlineno);
    layout->code.flags = offsetof(PyCodeObject, co_flags);
    layout->code.length = layout->code.instructions = layout->code.version = NO_MEMBER;
    layout->code.first_traceable = layout->code.bytecode_copies = NO_MEMBER;
#if PY_VERSION_HEX >= 0x030b0000
    layout->code.length = offsetof(PyVarObject, ob_size);
    layout->code.instructions = offsetof(PyCodeObject, co_code_adaptive);
    layout->code.first_traceable = offsetof(PyCodeObject, _co_firsttraceable);
#endif
#if PY_VERSION_HEX >= 0x030c0000
    layout->code.version = offsetof(PyCodeObject, co_version);
#endif
#if PY_VERSION_HEX >= 0x030e0000 && defined(Py_GIL_DISABLED)
    layout->frame.bytecode_index = offsetof(_PyInterpreterFrame, tlbc_index);
    layout->code.bytecode_copies = offsetof(PyCodeObject, co_tlbc);
    layout->code.first_copy = offsetof(_PyCodeArray, entries);
#endif
}

static uint32_t state_bits(const PyASCIIObject *string)
{
    uint32_t bits;
    memcpy(&bits, &string->state, sizeof bits);
    return bits;
}

static void describe_strings(struct python_layout *layout)
{
    layout->string.length = offsetof(PyASCIIObject, length);
    layout->string.state = offsetof(PyASCIIObject, state);
    /* Static, so that the bits around the fields are zero. */
    static const PyASCIIObject kind = {.state.kind = 7};
    static const PyASCIIObject compact = {.state.compact = 1};
    static const PyASCIIObject ascii = {.state.ascii = 1};
    layout->string.kind_mask = state_bits(&kind);
    layout->string.compact_mask = state_bits(&compact);
    layout->string.ascii_mask = state_bits(&ascii);
    layout->string.ascii_data = sizeof(PyASCIIObject);
    layout->string.compact_data = sizeof(PyCompactUnicodeObject);
    layout->bytes.length = offsetof(PyVarObject, ob_size);
    layout->bytes.data = offsetof(PyBytesObject, ob_sval);
}

/* libc keeps a thread's id in its structure, and does not say where. A small id, as in a container,
 * equals other members too. So each is changed in a copy, to see which one libc reads. */
static int find_tid(void)
{
    _Alignas(64) int words[1024] = {0};
    size_t count = safe_read(words, (uintptr_t)pthread_self(), sizeof words) / sizeof *words;
    int tid = (int)syscall(SYS_gettid);
    clockid_t own, other;
    if (pthread_getcpuclockid(pthread_self(), &own) != 0)
        return NO_MEMBER;
    for (size_t at = 0; at < count; at++) {
        if (words[at] != tid)
            continue;
        words[at]++;
        if (pthread_getcpuclockid((pthread_t)words, &other) == 0 && other != own)
            return (int)(at * sizeof *words);
        words[at]--;
    }
    return NO_MEMBER;
}

static const struct python_layout *describe(struct python_layout *layout)
{
    describe_threads(layout);
    describe_frames(layout);
    describe_code(layout);
    describe_strings(layout);
    layout->is_object = is_object;
    layout->pthread_tid = find_tid();
    return layout;
}
#else
static const struct python_layout *describe(struct python_layout *Py_UNUSED(layout))
{
    return NULL;
}
#endif

/* Takes the name and line of the caller's innermost frames, as Python itself gives them. */
static PyObject *add_sampler(PyObject *Py_UNUSED(module), PyObject *given)
{
    const char *version;
    const char *names[2];
    int lines[2];
    if (!PyArg_ParseTuple(given, "s(si)(si)", &version, &names[0], &lines[0], &names[1], &lines[1]))
        return NULL;
    struct code_place innermost[] = {{text_of(names[0]), .line = lines[0]},
                                     {text_of(names[1]), .line = lines[1]}};
    sidetrace_private_add_sampler(describe(&(struct python_layout){0}), version, innermost,
                                  COUNT_OF(innermost));
    Py_RETURN_NONE;
}

static PyObject *name_thread(PyObject *Py_UNUSED(module), PyObject *given)
{
    int tid;
    const char *name;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(given, "iy#", &tid, &name, &length))
        return NULL;
    sidetrace_private_name_thread(tid, name);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"add_sampler", add_sampler, METH_VARARGS, NULL},
    {"name_thread", name_thread, METH_VARARGS, NULL},
    {0},
};

int layout_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
