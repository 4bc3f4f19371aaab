/* Where a Python interpreter keeps what its stacks are read from. The extension fills it in from
 * the headers of the Python that it is compiled for, so the library needs none of them. */
#pragma once

#include "model/samples.h"
#include "sidetrace.h"

/* In place of the offset of a member that this version of Python lacks. */
enum { NO_MEMBER = -1 };
/* The members of a code object, and of a string or bytes, lie within so many bytes. */
enum { MAX_CODE_HEADER = 256, MAX_STRING_HEADER = 128 };
enum python_type { PYTHON_CODE, PYTHON_STRING, PYTHON_BYTES };

struct python_layout {
    /* Addresses. */
    uintptr_t first_thread; /* of the pointer to the newest thread state */
    uintptr_t gil;
    uintptr_t gil_end;
    uintptr_t gil_locked;
    uintptr_t gil_holder;
    bool are_static; /* those are never freed, as from 3.11 */

    /* Whether an aligned copy of a header is of an object of that type, which is not freed. */
    bool (*is_object)(const void *header, enum python_type type);

    /* The rest are offsets, but for the masks. */
    struct {
        int next;
        int pthread;
        int frame;
        int cframe_frame; /* if `frame` points to a cframe, which has the frame here */
    } thread;
    int pthread_tid;
    struct {
        int previous;
        int code;
        int instruction;    /* a pointer; in 3.10, which has `state`, an index */
        int state;          /* 3.10 */
        int owner;          /* from 3.11 */
        int stack_top;      /* 3.11 to 3.13, where it is -1 while the frame runs */
        int bytecode_index; /* free-threaded 3.14, where each thread has a copy */
        bool has_shims;     /* from 3.12, a frame of no code lies below each call from C */
    } frame;
    struct {
        int header_size;
        int name;
        int file;
        int line_table;
        int first_line;
        int flags;
        int length;       /* in instructions */
        int instructions; /* from 3.11, like the next */
        int first_traceable;
        int version; /* from 3.12; no two have the same */
        int bytecode_copies;
        int first_copy; /* within those */
    } code;
    struct {
        int length;
        int state;
        uint32_t kind_mask;
        uint32_t compact_mask;
        uint32_t ascii_mask;
        int ascii_data;
        int compact_data; /* where a string that is not compact has a pointer to its data */
    } string;
    struct {
        int length;
        int data;
    } bytes;
};

/* Adds the source of samples. It first checks the layout against `innermost`, the calling thread's
 * innermost frames. If that fails, or `layout` is NULL, there are no samples and reports say why.
 * The caller holds the GIL. */
SIDETRACE_API void sidetrace_private_add_sampler(const struct python_layout *layout,
                                                 const char *python_version,
                                                 const struct code_place *innermost, size_t count);
/* Gives a thread the name that Python has for it. */
SIDETRACE_API void sidetrace_private_name_thread(int tid, const char *name);
