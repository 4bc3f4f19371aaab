/* Names calls as torch.profiler does. All of this needs the GIL, and none of it raises. */
#pragma once

#include "native.h"

enum { LONGEST_CALL_NAME = 1024 };

/* Takes over a tuple of bytes: the directories to leave out of file names. False if Python has no
 * room for a name in its code objects. */
bool call_names_open(PyObject *directories);
void call_names_close(void);

/* False without memory. */
bool spell_python_call(PyCodeObject *code, char text[LONGEST_CALL_NAME]);
/* `frame` may be NULL for the one that is running. Modules are numbered anew in each epoch. */
sidetrace_name name_of_python_call(PyCodeObject *code, PyFrameObject *frame, uint32_t epoch);
/* `owner` is the type of the object that a method is called on, or NULL for a function. */
sidetrace_name name_of_c_call(const PyMethodDef *method, const PyTypeObject *owner);
