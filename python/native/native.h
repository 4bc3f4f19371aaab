/* The parts of the extension module sidetrace._native. Each `add` returns 0, or -1 with an
 * exception. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <frameobject.h> /* before 3.11, Python.h leaves it out */

#include "sidetrace.h"

/* Where there is no GIL, these do for one object what it does for all. */
#ifdef Py_GIL_DISABLED
#define BEGIN_CRITICAL_SECTION Py_BEGIN_CRITICAL_SECTION
#define END_CRITICAL_SECTION Py_END_CRITICAL_SECTION
#else
#define BEGIN_CRITICAL_SECTION(object) (void)(object)
#define END_CRITICAL_SECTION() (void)0
#endif

/* A function of another calling convention, as a method table takes it. */
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

int events_add(PyObject *module);
int captures_add(PyObject *module);
int flight_add(PyObject *module);
int process_add(PyObject *module);
int remote_add(PyObject *module);
int pytorch_add(PyObject *module);
int optimizers_add(PyObject *module);
int memory_add(PyObject *module);
int fast_ranges_add(PyObject *module);
int profiler_flag_add(PyObject *module);
int stacks_add(PyObject *module);
int garbage_add(PyObject *module);
int layout_add(PyObject *module);
int step_on_add(PyObject *module);
int xla_add(PyObject *module);
int xla_helpers_add(PyObject *module);

/* From a dict of bytes, which must outlive the request. False with an exception. */
bool request_from_fields(struct sidetrace_request *request, PyObject *fields);
/* Ends a step if `--step-on` names the span. */
void step_if_chosen(PyObject *span_name);
/* A plain value as an argument. Texts are kept alive by `*owners`, a list that is made on demand.
 */
bool describe_plain(PyObject *value, struct sidetrace_arg *arg, PyObject **owners);
/* A new str, or NULL with an exception. */
PyObject *report_as_json(const struct sidetrace_report *report);
