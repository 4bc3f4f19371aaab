/* PyTorch's _RecordFunctionFast does nothing unless its own profiler runs, so no callback sees it.
 * Its two methods are wrapped in place: Dynamo knows the class by its identity. */
#include "native.h"

#include "base/util.h"
#include "observer/observer.h"
#include "profiler_flag.h"
#include "sidetrace_private.h"

enum { MAX_OPEN = 32, MAX_FIELDS = 16, MAX_ARGS = 24 };

/* All of the class that is relied on. `wrap_fast_ranges` tests it. */
struct fast_range {
    PyObject base;
    PyObject *name;
    PyObject *inputs;   /* a list, a tuple or NULL */
    PyObject *keywords; /* a dict or NULL */
};

/* Set once, before they are called. */
static PyMethodDef originals[2];
static PyMethodDef wrappers[2];
enum { ENTER, EXIT };
static PyObject *annotation[2]; /* PyTorch's functions for one that takes inputs */

static _Thread_local struct {
    size_t count;
    struct {
        const PyObject *range;
        sidetrace_span span;
    } items[MAX_OPEN];
} open_ranges;

static void announce_inputs(void *context)
{
    const struct fast_range *range = context;
    PyObject *inputs = PySequence_List(range->inputs);
    PyObject *all =
        inputs && PyList_Insert(inputs, 0, range->name) == 0 ? PyList_AsTuple(inputs) : NULL;
    PyObject *handle = all ? PyObject_CallObject(annotation[ENTER], all) : NULL;
    Py_XDECREF(handle ? PyObject_CallOneArg(annotation[EXIT], handle) : NULL);
    Py_XDECREF(handle);
    Py_XDECREF(all);
    Py_XDECREF(inputs);
    PyErr_Clear(); /* an input that PyTorch cannot convert */
}

static size_t describe(struct fast_range *range, struct sidetrace_arg *args, PyObject **owners)
{
    size_t count = 0;
    if (range->inputs && PyObject_Length(range->inputs) > 0)
        count = observer_describe_inputs(announce_inputs, range, args);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0;
         range->keywords && count < MAX_ARGS && PyDict_Next(range->keywords, &at, &key, &value);) {
        const char *text = PyUnicode_Check(key) ? PyUnicode_AsUTF8(key) : NULL;
        args[count] = (struct sidetrace_arg){.key = text ? sidetrace_intern(text) : 0};
        count += text && describe_plain(value, &args[count], owners);
    }
    return count;
}

/* With no text, the span counts as dropped. */
static sidetrace_span begin(struct fast_range *range, const char *text, size_t length)
{
    PyObject *scope = range->keywords ? PyDict_GetItemString(range->keywords, "scope") : NULL;
    bool is_users = scope && PyUnicode_Check(scope) &&
                    PyUnicode_CompareWithASCIIString(scope, "user_scope") == 0;
    struct sidetrace_arg args[MAX_ARGS];
    PyObject *owners = NULL;
    size_t count = observer_wants_shapes() ? describe(range, args, &owners) : 0;
    sidetrace_span span = sidetrace_begin_text(
        is_users ? SIDETRACE_USER_ANNOTATION : SIDETRACE_CPU_OP, text, length, args, count);
    Py_XDECREF(owners);
    PyErr_Clear();
    return span;
}

static PyObject *enter(PyObject *self, PyObject *args)
{
    profiler_flag_catch_up();
    if (!sidetrace_is_recording(SIDETRACE_CPU_OP))
        return originals[ENTER].ml_meth(self, args);
    /* If it takes a guard, as under torch.profiler, the observer sees that. */
    void *before[MAX_FIELDS];
    size_t size = (size_t)Py_TYPE(self)->tp_basicsize - sizeof(PyObject);
    memcpy((void *)before, self + 1, size);
    PyObject *result = originals[ENTER].ml_meth(self, args);
    PyObject *name = ((struct fast_range *)self)->name;
    if (!result || !name || memcmp((const void *)before, (const void *)(self + 1), size) != 0)
        return result;
    Py_ssize_t length = 0;
    const char *text = open_ranges.count < MAX_OPEN ? PyUnicode_AsUTF8AndSize(name, &length) : NULL;
    PyErr_Clear();
    sidetrace_span span = begin((struct fast_range *)self, text, (size_t)length);
    if (text) { /* else that has counted it as dropped */
        open_ranges.items[open_ranges.count].range = self;
        open_ranges.items[open_ranges.count++].span = span;
    }
    return result;
}

/* Those inside it that are still open were left by an exception. */
static PyObject *leave(PyObject *self, PyObject *args)
{
    size_t at = open_ranges.count;
    while (at > 0 && open_ranges.items[at - 1].range != self)
        at--;
    while (at > 0 && open_ranges.count >= at)
        sidetrace_end(open_ranges.items[--open_ranges.count].span);
    PyObject *result = originals[EXIT].ml_meth(self, args);
    if (result || !PyErr_ExceptionMatches(PyExc_RuntimeError))
        return result;
    /* It asserts if torch.profiler has started inside it, and only our flag may have let it in. */
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* Takes an instance and its three arguments, the class's __enter__ and __exit__, and the two
 * functions of `annotation`. */
static PyObject *wrap_fast_ranges(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *range;
    PyObject *fields[3];
    PyMethodDescrObject *methods[2];
    PyObject *functions[2];
    if (!PyArg_ParseTuple(given, "O(OOO)O!O!OO", &range, &fields[0], &fields[1], &fields[2],
                          &PyMethodDescr_Type, &methods[ENTER], &PyMethodDescr_Type, &methods[EXIT],
                          &functions[ENTER], &functions[EXIT]))
        return NULL;
    size_t size = (size_t)Py_TYPE(range)->tp_basicsize;
    bool fits = size >= sizeof(struct fast_range) && size <= MAX_FIELDS * sizeof(void *) &&
                memcmp((void *)(range + 1), (void *)fields, sizeof fields) == 0 &&
                !originals[ENTER].ml_meth;
    for (size_t at = 0; at < COUNT_OF(methods); at++)
        fits &= methods[at]->d_method->ml_flags == METH_NOARGS ||
                methods[at]->d_method->ml_flags == METH_VARARGS;
    if (!fits)
        return PyErr_Format(PyExc_TypeError, "_RecordFunctionFast has another layout");
    for (size_t at = 0; at < COUNT_OF(methods); at++) {
        annotation[at] = Py_NewRef(functions[at]);
        originals[at] = wrappers[at] = *methods[at]->d_method;
        wrappers[at].ml_meth = at == ENTER ? enter : leave;
        methods[at]->d_method = &wrappers[at];
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"wrap_fast_ranges", wrap_fast_ranges, METH_VARARGS, NULL},
    {0},
};

int fast_ranges_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
