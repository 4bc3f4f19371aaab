/* PyTorch's _RecordFunctionFast does nothing unless its own profiler runs, so no callback sees it.
 * Its two methods are wrapped in place: Dynamo knows the class by its identity. */
#include "native.h"

#include "base/util.h"
#include "profiler_flag.h"
#include "sidetrace_private.h"

enum { MAX_OPEN = 32, MAX_FIELDS = 16 };

/* All of the class that is relied on. `wrap_fast_ranges` tests it. */
struct fast_range {
    PyObject base;
    PyObject *name;
};

/* Set once, before they are called. */
static PyMethodDef originals[2];
static PyMethodDef wrappers[2];
enum { ENTER, EXIT };

static _Thread_local struct {
    size_t count;
    struct {
        const PyObject *range;
        sidetrace_span span;
    } items[MAX_OPEN];
} open_ranges;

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
    sidetrace_span span = sidetrace_begin_text(SIDETRACE_CPU_OP, text, (size_t)length, NULL, 0);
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

/* Takes an instance, its name, and the class's __enter__ and __exit__. */
static PyObject *wrap_fast_ranges(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *range;
    PyObject *name;
    PyMethodDescrObject *methods[2];
    if (!PyArg_ParseTuple(given, "OOO!O!", &range, &name, &PyMethodDescr_Type, &methods[ENTER],
                          &PyMethodDescr_Type, &methods[EXIT]))
        return NULL;
    size_t size = (size_t)Py_TYPE(range)->tp_basicsize;
    bool fits = size >= sizeof(struct fast_range) && size <= MAX_FIELDS * sizeof(void *) &&
                ((struct fast_range *)range)->name == name && !originals[ENTER].ml_meth;
    for (size_t at = 0; at < COUNT_OF(methods); at++)
        fits &= methods[at]->d_method->ml_flags == METH_NOARGS ||
                methods[at]->d_method->ml_flags == METH_VARARGS;
    if (!fits)
        return PyErr_Format(PyExc_TypeError, "_RecordFunctionFast has another layout");
    for (size_t at = 0; at < COUNT_OF(methods); at++) {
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
