/* For _step_on.py: finds the modules that define the chosen function, just before they run. */
#include "native.h"

#include "model/code_origin.h"
#include "sidetrace_private.h"

/* Set once, as Python starts. */
static PyObject *chosen;
static PyObject *function_name;
static PyObject *rewrite;

void step_if_chosen(PyObject *span_name)
{
    if (chosen && PyUnicode_Check(span_name) && PyUnicode_Compare(span_name, chosen) == 0)
        sidetrace_private_step(SIDETRACE_PRIVATE_BY_CHOICE, PyUnicode_AsUTF8(chosen),
                               SIDETRACE_UNSET);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as definitions nest */
static bool defines_function(const PyCodeObject *code)
{
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(code->co_consts); at++) {
        const PyCodeObject *inner = (PyCodeObject *)PyTuple_GET_ITEM(code->co_consts, at);
        if (PyCode_Check((PyObject *)inner) &&
            (PyUnicode_Compare(inner->co_name, function_name) == 0 || defines_function(inner)))
            return true;
    }
    return false;
}

/* In C, since a hook in Python would slow every audited call, such as id(). */
static int on_audit(const char *event, PyObject *args, void *Py_UNUSED(context))
{
    if (strcmp(event, "exec") != 0 || PyInterpreterState_Get() != PyInterpreterState_Main() ||
        !PyCode_Check(PyTuple_GET_ITEM(args, 0)))
        return 0;
    PyCodeObject *code = (PyCodeObject *)PyTuple_GET_ITEM(args, 0);
    PyObject *file = defines_function(code) ? PyUnicode_EncodeFSDefault(code->co_filename) : NULL;
    bool is_users = file && file_is_users(text_of(PyBytes_AS_STRING(file)));
    PyObject *constants =
        file ? PyObject_CallFunctionObjArgs(rewrite, code, is_users ? Py_True : Py_False, NULL)
             : NULL;
    Py_XDECREF(file);
    if (constants && PyTuple_Check(constants))
        Py_SETREF(code->co_consts, Py_NewRef(constants));
    Py_XDECREF(constants);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return -1; /* such as the user's KeyboardInterrupt */
    PyErr_Clear();
    return 0;
}

/* Takes the whole name, its last part, and a function that gives a module's new constants. */
static PyObject *step_on(PyObject *Py_UNUSED(module), PyObject *given)
{
    PyObject *name;
    PyObject *last_part;
    PyObject *function;
    if (!PyArg_ParseTuple(given, "UUO", &name, &last_part, &function) || !PyUnicode_AsUTF8(name))
        return NULL;
    if (chosen)
        Py_RETURN_NONE;
    chosen = Py_NewRef(name);
    function_name = Py_NewRef(last_part);
    rewrite = Py_NewRef(function);
    return PySys_AddAuditHook(on_audit, NULL) == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef functions[] = {
    {"step_on", step_on, METH_VARARGS, NULL},
    {0},
};

int step_on_add(PyObject *module)
{
    return PyModule_AddFunctions(module, functions);
}
