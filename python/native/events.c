/* span, instant, counter and step. While nothing records, they do not look at their arguments. */
#include "native.h"

#include "record/record.h"
#include "sidetrace_private.h"
#include "task.h"

enum { ARGS_ON_STACK = 8, TASK_ARGS = 2 };

struct entry {
    sidetrace_span span;
    unsigned long thread;
    const PyObject *task; /* only compared; NULL unless the span is recorded */
};

/* One object may be entered again, or by several threads, before it is left. */
struct span_object {
    PyObject_VAR_HEAD
    PyObject *name;
    PyObject *keys; /* a tuple, or NULL */
    /* Guarded by the object's critical section. */
    struct entry first;
    struct entry *later;
    size_t entered;
    PyObject *values[]; /* fixed */
};

static PyTypeObject span_type;

static PyObject *helper(const char *name)
{
    PyObject *module = PyImport_ImportModule("sidetrace._spans");
    PyObject *function = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return function;
}

/* Keeps the object alive in `*owners`, a list made on demand. Takes over the reference. */
static PyObject *keep(PyObject **owners, PyObject *object)
{
    if (object && !*owners)
        *owners = PyList_New(0);
    bool is_kept = object && *owners && PyList_Append(*owners, object) == 0;
    Py_XDECREF(object);
    return is_kept ? object : NULL;
}

/* The bytes of a str or bytes object; NULL, with no exception, if memory ran out. */
static const char *bytes_of(PyObject *text, size_t *length, PyObject **owners)
{
    Py_ssize_t size = 0;
    const char *bytes = PyUnicode_Check(text) ? PyUnicode_AsUTF8AndSize(text, &size) : NULL;
    if (!bytes && PyUnicode_Check(text)) {
        PyErr_Clear(); /* it has lone surrogates */
        text = keep(owners, PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
        PyErr_Clear();
    }
    if (!bytes && text) {
        bytes = PyBytes_AS_STRING(text);
        size = PyBytes_GET_SIZE(text);
    }
    *length = (size_t)size;
    return bytes;
}

bool describe_plain(PyObject *value, struct sidetrace_arg *arg, PyObject **owners)
{
    int overflow = 0;
    if (value == Py_None) {
        arg->type = SIDETRACE_ARG_NULL;
    } else if (PyLong_Check(value)) {
        arg->type = PyBool_Check(value) ? SIDETRACE_ARG_BOOL : SIDETRACE_ARG_INT;
        arg->value.integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    } else if (PyFloat_Check(value)) {
        arg->type = SIDETRACE_ARG_DOUBLE;
        arg->value.real = PyFloat_AS_DOUBLE(value);
    } else if (PyUnicode_Check(value) || PyBytes_Check(value)) {
        arg->type = SIDETRACE_ARG_TEXT;
        arg->value.text = bytes_of(value, &arg->length, owners);
    } else {
        return false;
    }
    return overflow == 0;
}

/* False only for an exception that is no error of the value's, such as KeyboardInterrupt. */
static bool describe(PyObject *key, PyObject *value, struct sidetrace_arg *arg, PyObject **owners)
{
    size_t length;
    const char *key_bytes = bytes_of(key, &length, owners);
    *arg = (struct sidetrace_arg){.key = sidetrace_intern_bytes(key_bytes, length)};
    if (describe_plain(value, arg, owners))
        return true;
    PyObject *simplify = helper("simplify");
    PyObject *simple = simplify ? keep(owners, PyObject_CallOneArg(simplify, value)) : NULL;
    Py_XDECREF(simplify);
    if (simple && describe_plain(simple, arg, owners))
        return true;
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    arg->type = SIDETRACE_ARG_TEXT;
    arg->value.text = Py_TYPE(value)->tp_name;
    arg->length = strlen(arg->value.text);
    return true;
}

/* Gives the number of arguments that it wrote. */
static size_t describe_task(struct entry *entry, struct sidetrace_arg args[TASK_ARGS],
                            PyObject **owners)
{
    PyObject *task = task_current();
    PyObject *name = task ? keep(owners, task_name(task)) : NULL;
    entry->task = task;
    Py_XDECREF(task);
    if (!name)
        return 0;
    args[0] = (struct sidetrace_arg){.key = sidetrace_intern(TASK_NAME_KEY)};
    describe_plain(name, &args[0], owners);
    args[1] = (struct sidetrace_arg){.key = sidetrace_intern(TASK_ID_KEY),
                                     .type = SIDETRACE_ARG_INT,
                                     .value.integer = (intptr_t)entry->task};
    return TASK_ARGS;
}

/* Begins a span if `entry` is given, and else records an instant. */
static bool record(PyObject *name, PyObject *keys, PyObject *const *values, struct entry *entry)
{
    size_t count = keys ? (size_t)PyTuple_GET_SIZE(keys) : 0;
    struct sidetrace_arg few[ARGS_ON_STACK + TASK_ARGS];
    struct sidetrace_arg *args =
        count <= ARGS_ON_STACK ? few : PyMem_Calloc(count + TASK_ARGS, sizeof *args);
    PyObject *owners = NULL;
    bool is_ok = true;
    for (size_t at = 0; args && is_ok && at < count; at++)
        is_ok = describe(PyTuple_GET_ITEM(keys, at), values[at], &args[at], &owners);
    if (is_ok && entry && args && count + TASK_ARGS <= RECORD_MAX_ARGS)
        count += describe_task(entry, args + count, &owners);
    if (is_ok) {
        size_t length;
        const char *bytes = bytes_of(name, &length, &owners);
        if (entry)
            entry->span =
                sidetrace_begin_text(SIDETRACE_USER_ANNOTATION, bytes, length, args, count);
        else
            sidetrace_instant_text(SIDETRACE_USER_ANNOTATION, bytes, length, args, count);
    }
    if (args != few)
        PyMem_Free(args);
    Py_XDECREF(owners);
    return is_ok;
}

static bool check_name(const char *usage, PyObject *const *given, Py_ssize_t count,
                       Py_ssize_t expected)
{
    bool is_right = count == expected && (PyUnicode_Check(given[0]) || PyBytes_Check(given[0]));
    if (!is_right)
        PyErr_Format(PyExc_TypeError, "use %s, where the name is a str", usage);
    return is_right;
}

static PyObject *make_span(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count,
                           PyObject *keys)
{
    if (!check_name("span(name, **args)", given, count, 1))
        return NULL;
    struct span_object *self =
        PyObject_GC_NewVar(struct span_object, &span_type, keys ? PyTuple_GET_SIZE(keys) : 0);
    if (!self)
        return NULL;
    self->name = Py_NewRef(given[0]);
    self->keys = Py_XNewRef(keys);
    self->later = NULL;
    self->entered = 0;
    for (Py_ssize_t at = 0; at < Py_SIZE(self); at++)
        self->values[at] = Py_NewRef(given[1 + at]);
    if (keys)
        PyObject_GC_Track(self);
    return (PyObject *)self;
}

static int span_traverse(PyObject *object, visitproc visit, void *arg)
{
    for (Py_ssize_t at = 0; at < Py_SIZE(object); at++)
        Py_VISIT(((struct span_object *)object)->values[at]);
    return 0;
}

static void span_dealloc(PyObject *object)
{
    struct span_object *self = (struct span_object *)object;
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->name);
    Py_XDECREF(self->keys);
    for (Py_ssize_t at = 0; at < Py_SIZE(self); at++)
        Py_DECREF(self->values[at]);
    PyMem_Free(self->later);
    PyObject_GC_Del(self);
}

static struct entry *entry_at(struct span_object *self, size_t index)
{
    return index == 0 ? &self->first : &self->later[index - 1];
}

static bool add_entry(struct span_object *self, struct entry entry)
{
    if (self->entered > 0) {
        struct entry *later = PyMem_Realloc(self->later, self->entered * sizeof *later);
        if (!later)
            return false;
        self->later = later;
    }
    *entry_at(self, self->entered++) = entry;
    return true;
}

static PyObject *span_enter(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    struct span_object *self = (struct span_object *)object;
    struct entry entry = {.thread = PyThread_get_thread_ident()};
    if (sidetrace_is_recording(SIDETRACE_USER_ANNOTATION) &&
        !record(self->name, self->keys, self->values, &entry))
        return NULL;
    bool is_added;
    BEGIN_CRITICAL_SECTION(object);
    is_added = add_entry(self, entry);
    END_CRITICAL_SECTION();
    return is_added ? Py_NewRef(object) : PyErr_NoMemory();
}

/* This task's last entry, or else this thread's, or else the first of all. */
static size_t entry_to_leave(struct span_object *self, const PyObject *task)
{
    size_t after = task ? self->entered : 0;
    while (after > 0 && entry_at(self, after - 1)->task != task)
        after--;
    if (after > 0)
        return after - 1;
    size_t index = self->entered - 1;
    while (index > 0 && entry_at(self, index)->thread != PyThread_get_thread_ident())
        index--;
    return index;
}

static void leave(struct span_object *self)
{
    PyObject *task = self->entered > 1 ? task_current() : NULL; /* other threads may run in it */
    if (self->entered > 0) {
        size_t index = entry_to_leave(self, task);
        sidetrace_end(entry_at(self, index)->span);
        for (self->entered--; index < self->entered; index++)
            *entry_at(self, index) = *entry_at(self, index + 1);
    }
    Py_XDECREF(task);
}

static PyObject *span_exit(PyObject *object, PyObject *const *Py_UNUSED(given),
                           Py_ssize_t Py_UNUSED(count))
{
    BEGIN_CRITICAL_SECTION(object);
    leave((struct span_object *)object);
    END_CRITICAL_SECTION();
    step_if_chosen(((struct span_object *)object)->name);
    Py_RETURN_NONE;
}

static PyObject *span_decorate(PyObject *object, PyObject *given, PyObject *named)
{
    struct span_object *self = (struct span_object *)object;
    if (PyTuple_GET_SIZE(given) != 1 || named || !PyCallable_Check(PyTuple_GET_ITEM(given, 0)))
        return PyErr_Format(PyExc_TypeError, "a span decorates one function");
    PyObject *args = PyDict_New();
    for (Py_ssize_t at = 0; args && at < Py_SIZE(self); at++)
        if (PyDict_SetItem(args, PyTuple_GET_ITEM(self->keys, at), self->values[at]) != 0)
            Py_CLEAR(args);
    PyObject *decorate = args ? helper("decorate") : NULL;
    PyObject *decorated = decorate
                              ? PyObject_CallFunctionObjArgs(decorate, PyTuple_GET_ITEM(given, 0),
                                                             self->name, args, NULL)
                              : NULL;
    Py_XDECREF(decorate);
    Py_XDECREF(args);
    return decorated;
}

static PyObject *instant(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count,
                         PyObject *keys)
{
    if (!check_name("instant(name, **args)", given, count, 1))
        return NULL;
    if (sidetrace_is_recording(SIDETRACE_USER_ANNOTATION) &&
        !record(given[0], keys, given + 1, NULL))
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *counter(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count)
{
    if (!check_name("counter(name, value)", given, count, 2))
        return NULL;
    /* Checked also while nothing records, so that a capture never makes a working program raise. */
    PyNumberMethods *as_number = Py_TYPE(given[1])->tp_as_number;
    if (!as_number || !(as_number->nb_float || as_number->nb_index))
        return PyErr_Format(PyExc_TypeError, "a counter's value must be a number, not %s",
                            Py_TYPE(given[1])->tp_name);
    if (!sidetrace_is_recording(SIDETRACE_USER_ANNOTATION))
        Py_RETURN_NONE;
    struct sidetrace_arg series = {.key = sidetrace_intern("value"),
                                   .type = SIDETRACE_ARG_DOUBLE,
                                   .value.real = PyFloat_AsDouble(given[1])};
    if (PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_Exception))
            return NULL;
        PyErr_Clear();
        series.key = 0; /* so that it is counted as dropped */
    }
    PyObject *owners = NULL;
    size_t length;
    const char *name = bytes_of(given[0], &length, &owners);
    sidetrace_counter_text(SIDETRACE_USER_ANNOTATION, name, length, &series, 1);
    Py_XDECREF(owners);
    Py_RETURN_NONE;
}

static PyObject *step(PyObject *Py_UNUSED(module), PyObject *const *given, Py_ssize_t count)
{
    if (count > 1)
        return PyErr_Format(PyExc_TypeError, "use step() or step(number)");
    if (count == 0 || given[0] == Py_None) {
        sidetrace_step();
        Py_RETURN_NONE;
    }
    long long number = PyLong_AsLongLong(given[0]);
    if (PyErr_Occurred())
        return NULL;
    if (sidetrace_step_to(number) != 0)
        return PyErr_Format(PyExc_ValueError,
                            "a step's number must be from 0 to 2**62 - 1, but is %lld", number);
    Py_RETURN_NONE;
}

static PyObject *records_spans(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored))
{
    return PyBool_FromLong(sidetrace_is_recording(SIDETRACE_USER_ANNOTATION) &&
                           sidetrace_private_epoch() != 0);
}

static PyMethodDef span_methods[] = {
    {"__enter__", span_enter, METH_NOARGS, NULL},
    {"__exit__", AS_METHOD(span_exit), METH_FASTCALL, NULL},
    {0},
};

static PyTypeObject span_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sidetrace._native.Span",
    .tp_basicsize = sizeof(struct span_object),
    .tp_itemsize = sizeof(PyObject *),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = span_dealloc,
    .tp_traverse = span_traverse,
    .tp_call = span_decorate,
    .tp_methods = span_methods,
};

static PyMethodDef functions[] = {
    {"span", AS_METHOD(make_span), METH_FASTCALL | METH_KEYWORDS,
     "span(name, /, **args)\n--\n\nA named stretch of time: a context manager, or a decorator."},
    {"instant", AS_METHOD(instant), METH_FASTCALL | METH_KEYWORDS,
     "instant(name, /, **args)\n--\n\nMark this moment."},
    {"counter", AS_METHOD(counter), METH_FASTCALL,
     "counter(name, value, /)\n--\n\nAdd a point to a graph."},
    {"step", AS_METHOD(step), METH_FASTCALL,
     "step(number=None, /)\n--\n\nEnd this step and begin the next, or the one with that number."},
    {"records_spans", records_spans, METH_NOARGS, NULL},
    {0},
};

int events_add(PyObject *module)
{
    return PyModule_AddType(module, &span_type) || PyModule_AddFunctions(module, functions) ? -1
                                                                                            : 0;
}
