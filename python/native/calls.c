#include "calls.h"

#include <pthread.h>

#include "base/util.h"
#include "sidetrace_private.h"

enum { MAX_CALLS = 1 << 16 };

struct call {
    const void *callee; /* a code object or a method, which is only compared */
    bool is_c;
    sidetrace_span span;
};

/* A thread's recorded calls that have not returned. It holds no reference, so it needs no GIL to go
 * away with its thread. */
struct call_stack {
    struct call *calls;
    size_t count;
    size_t capacity;
    size_t unrecorded; /* Python calls above those, made while toggled off */
    uint32_t epoch;
};

static _Thread_local struct call_stack this_thread;
static pthread_key_t exit_key;
static bool has_exit_key;

/* Guarded by the GIL. */
static PyObject *noted_threads;

static void free_stack(void *stack)
{
    free(((struct call_stack *)stack)->calls);
    *(struct call_stack *)stack = (struct call_stack){0};
}

void calls_note_threads_in(PyObject *threads)
{
    has_exit_key = has_exit_key || pthread_key_create(&exit_key, free_stack) == 0;
    Py_XSETREF(noted_threads, threads);
}

__attribute__((noinline)) static bool grow(struct call_stack *stack)
{
    KEEP_ERRNO();
    size_t capacity = MAX(2 * stack->capacity, 64);
    struct call *calls =
        capacity <= MAX_CALLS ? realloc(stack->calls, capacity * sizeof *calls) : NULL;
    if (!calls)
        return false;
    stack->calls = calls;
    stack->capacity = capacity;
    if (has_exit_key)
        pthread_setspecific(exit_key, stack);
    return true;
}

static inline bool has_room(struct call_stack *stack)
{
    return stack->count < stack->capacity || grow(stack);
}

static inline void end_from(struct call_stack *stack, size_t depth)
{
    while (stack->count > depth)
        sidetrace_end(stack->calls[--stack->count].span);
}

static void note_thread(void)
{
    PyObject *identifier = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    if (identifier && noted_threads)
        PySet_Add(noted_threads, identifier);
    Py_XDECREF(identifier);
}

/* Begins the frames that were entered while nothing recorded them, outermost first. */
__attribute__((noinline)) static void catch_up(struct call_stack *stack, bool skips_innermost)
{
    KEEP_ERRNO();
    PyObject *frames = PyList_New(0);
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());
    if (frame && skips_innermost)
        Py_SETREF(frame, PyFrame_GetBack(frame));
    for (size_t left = stack->unrecorded;
         left > 0 && frame && frames && PyList_Append(frames, (PyObject *)frame) == 0; left--)
        Py_SETREF(frame, PyFrame_GetBack(frame));
    Py_XDECREF(frame);
    PyErr_Clear();
    for (Py_ssize_t at = frames ? PyList_GET_SIZE(frames) : 0; at > 0 && has_room(stack); at--) {
        frame = (PyFrameObject *)PyList_GET_ITEM(frames, at - 1);
        PyCodeObject *code = PyFrame_GetCode(frame);
        sidetrace_name name = name_of_python_call(code, frame, stack->epoch);
        stack->calls[stack->count++] =
            (struct call){code, false, sidetrace_private_begin_running(name)};
        Py_DECREF(code);
    }
    Py_XDECREF(frames);
    stack->unrecorded = 0;
    note_thread();
    PyErr_Clear();
}

/* Brings the stack up to date, and says whether calls are being recorded. */
static inline bool follow_window(struct call_stack *stack, bool is_entering_python)
{
    bool is_recording = sidetrace_is_recording(SIDETRACE_PRIVATE_CALLS);
    uint32_t epoch = sidetrace_private_epoch();
    if (UNLIKELY(epoch != stack->epoch)) {
        stack->epoch = epoch;
        stack->count = 0;
        stack->unrecorded = SIZE_MAX / 2; /* however many there are */
    }
    if (UNLIKELY(stack->unrecorded > 0) && is_recording)
        catch_up(stack, is_entering_python);
    return is_recording;
}

static inline struct call_stack *own_stack(void)
{
    struct call_stack *stack = &this_thread;
    __asm__("" : "+r"(stack)); /* or the compiler looks up the thread's storage at every use */
    return stack;
}

void calls_enter_python(PyCodeObject *code, PyFrameObject *frame)
{
    struct call_stack *stack = own_stack();
    if (!follow_window(stack, true) || !has_room(stack)) {
        stack->unrecorded += stack->count < MAX_CALLS;
        return;
    }
    sidetrace_span span =
        sidetrace_private_begin_call(name_of_python_call(code, frame, stack->epoch));
    stack->calls[stack->count++] = (struct call){code, false, span};
}

void calls_leave_python(PyCodeObject *code)
{
    struct call_stack *stack = own_stack();
    follow_window(stack, false);
    if (stack->unrecorded > 0) {
        stack->unrecorded--;
        return;
    }
    /* It is the innermost, unless a return went unreported or greenlets have switched stacks. */
    size_t depth = stack->count;
    while (depth > 0 && stack->calls[depth - 1].callee != code)
        depth--;
    if (depth > 0)
        end_from(stack, depth - 1);
}

void calls_enter_c(const PyMethodDef *method, PyObject *self)
{
    struct call_stack *stack = own_stack();
    if (!follow_window(stack, false) || !has_room(stack))
        return;
    /* Only Python code makes these calls, and early releases of 3.12 lose some of their returns. */
    if (UNLIKELY(stack->count > 0 && stack->calls[stack->count - 1].is_c))
        end_from(stack, stack->count - 1);
    const PyTypeObject *owner = self && !PyModule_Check(self) ? Py_TYPE(self) : NULL;
    sidetrace_span span = sidetrace_private_begin_call(name_of_c_call(method, owner));
    stack->calls[stack->count++] = (struct call){method, true, span};
}

void calls_leave_c(const PyMethodDef *method)
{
    struct call_stack *stack = own_stack();
    follow_window(stack, false);
    if (stack->unrecorded == 0 && stack->count > 0 &&
        stack->calls[stack->count - 1].callee == method)
        end_from(stack, stack->count - 1);
}
