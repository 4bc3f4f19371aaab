/* Counts steps from PyTorch's optimizers: the first outermost one, until it dies or retires.
 *
 * This runs at each step of an idle job, and in C it needs no hiding from torch.compile. */
#include "native.h"

#include "base/util.h"
#include "memory.h"
#include "observer/observer.h"

enum {
    FIRST_MAX_RUN = 8, /* allowed while no whole iteration has been seen */
    TRIAL_STEPS = 32,  /* a replaced optimizer that returns within these had not retired */
};

/* A run is the steps that an optimizer takes between two of the counting one's. */
struct optimizer {
    struct optimizer *next;
    const PyObject *address; /* another object may have it once this one is dead */
    PyObject *weak_reference;
    int64_t run;
    int64_t longest_run;
};

/* The module's critical section guards these. */
static struct optimizer *optimizers;
static struct optimizer *counting; /* or NULL */
static struct optimizer *replaced; /* or NULL */
static int64_t counted;            /* steps of the counting one, since it took over */

/* The stack, unlike a depth kept by a pair of hooks, is right after a step that raised. Names are
 * compared because torch.compile runs a copy of the code. */
static bool is_nested(const PyCodeObject *wrapper)
{
    int steps_running = 0;
    PyFrameObject *frame = (PyFrameObject *)Py_XNewRef(PyEval_GetFrame());
    while (frame) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        steps_running += PyUnicode_Compare(code->co_name, wrapper->co_name) == 0 &&
                         PyUnicode_Compare(code->co_filename, wrapper->co_filename) == 0;
        Py_DECREF(code);
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    return steps_running > 1;
}

static bool is_alive(const struct optimizer *optimizer)
{
    PyObject *object = PyObject_CallNoArgs(optimizer->weak_reference);
    bool is_there = object != Py_None;
    Py_XDECREF(object);
    return is_there;
}

static void forget_dead(void)
{
    for (struct optimizer **link = &optimizers; *link;) {
        struct optimizer *each = *link;
        if (is_alive(each)) {
            link = &each->next;
            continue;
        }
        counting = counting == each ? NULL : counting;
        replaced = replaced == each ? NULL : replaced;
        *link = each->next;
        Py_DECREF(each->weak_reference);
        free(each);
    }
}

static struct optimizer *find_or_add(PyObject *object)
{
    for (struct optimizer *each = optimizers; each; each = each->next) {
        if (each->address == object && is_alive(each))
            return each;
    }
    PyObject *weak_reference = PyWeakref_NewRef(object, NULL);
    if (!weak_reference)
        return NULL;
    struct optimizer *added = malloc(sizeof *added);
    if (!added) {
        Py_DECREF(weak_reference);
        PyErr_NoMemory();
        return NULL;
    }
    forget_dead();
    *added = (struct optimizer){optimizers, object, weak_reference, 0, 0};
    optimizers = added;
    return added;
}

/* Whether the step counts, unless it is nested. */
static bool is_due(struct optimizer *stepped)
{
    if (!counting || stepped == counting || stepped == replaced || !is_alive(counting))
        return true;
    return ++stepped->run > MAX(2 * stepped->longest_run + 1, counted < 2 ? FIRST_MAX_RUN : 0);
}

static void note_counted(struct optimizer *stepped)
{
    if (stepped != counting) {
        bool has_returned = stepped == replaced;
        replaced = has_returned ? NULL : counting;
        counting = stepped;
        counted = 0;
    }
    /* The run that took over goes on during its trial, so that it is learned if the trial fails. */
    if (++counted > TRIAL_STEPS)
        replaced = NULL;
    stepped->run = replaced ? stepped->run + (counted > 1) : 0;
    for (struct optimizer *each = optimizers; each; each = each->next) {
        if (each != stepped) {
            each->longest_run = MAX(each->longest_run, each->run);
            each->run = 0;
        }
    }
}

/* Whether the step counts. It may leave an exception. */
static bool note_step(const PyCodeObject *wrapper, PyObject *object)
{
    bool is_inner = is_nested(wrapper); /* first, since other threads may run in it */
    struct optimizer *stepped = PyErr_Occurred() ? NULL : find_or_add(object);
    bool counts = stepped && is_due(stepped) && !is_inner;
    if (counts)
        note_counted(stepped);
    return counts;
}

static PyObject *optimizer_stepped(PyObject *module, PyObject *args)
{
    PyCodeObject *wrapper;
    PyObject *name_tensors;
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O!OO", &PyCode_Type, &wrapper, &name_tensors, &object))
        return NULL;
    bool counts;
    BEGIN_CRITICAL_SECTION(module);
    counts = note_step(wrapper, object);
    END_CRITICAL_SECTION();
    if (memory_is_watched() && !PyErr_Occurred())
        Py_XDECREF(
            PyObject_CallFunctionObjArgs(name_tensors, object, counts ? Py_True : Py_False, NULL));
    if (PyErr_Occurred())
        return NULL;
    if (!counts)
        Py_RETURN_NONE;
    if (!observer_defer_step())
        sidetrace_step_inferred(OPTIMIZER_STEP_SOURCE);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"optimizer_stepped", optimizer_stepped, METH_VARARGS, NULL},
    {0},
};

int optimizers_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
