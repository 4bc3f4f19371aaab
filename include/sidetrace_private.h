/* For the Python package alone, which always ships with its library. Any release may change it. */
#pragma once

#include "sidetrace.h"

#ifdef __cplusplus
extern "C" {
#endif

/* In the mask while Python's calls are asked for. SIDETRACE_PYTHON_FUNCTION only lets them through.
 */
#define SIDETRACE_PRIVATE_CALLS (UINT64_C(1) << 32)

/* Changes when a window or a warm-up opens; 0 while none is open. */
SIDETRACE_API uint32_t sidetrace_private_epoch(void);
/* Gives 0 early enough that generated names cannot use up the program's own. */
SIDETRACE_API sidetrace_name sidetrace_private_intern_call(const char *text, size_t length);

/* Gives 0 earlier still. For a text that can also be recorded without a name. */
SIDETRACE_API sidetrace_name sidetrace_private_intern_if_room(const char *text, size_t length);

/* With a type of text: the value is the text's name. */
enum { SIDETRACE_PRIVATE_INTERNED = 0x80 };
/* A type, always interned, for several JSON arguments: its key and value have a line for each. */
enum { SIDETRACE_PRIVATE_BUNDLE = 0x7f };

struct sidetrace_private_arg {
    uint64_t value;
    sidetrace_name key;
    uint32_t type;
};

enum { SIDETRACE_PRIVATE_MAX_ARGS = 8 };

/* Unlike sidetrace_begin_text, it checks and measures nothing: each text is interned. */
SIDETRACE_API sidetrace_span sidetrace_private_begin_operator(
    uint64_t activity, sidetrace_name name, const struct sidetrace_private_arg *args, size_t count);

SIDETRACE_API sidetrace_span sidetrace_private_begin_call(sidetrace_name name);
/* For a call that began while calls were not recorded. */
SIDETRACE_API sidetrace_span sidetrace_private_begin_running(sidetrace_name name);

SIDETRACE_API sidetrace_span sidetrace_private_begin_gc(int64_t generation);
SIDETRACE_API void sidetrace_private_end_gc(sidetrace_span span, int64_t collected);

/* Has every later report name a hook into another package that is off, and say why. */
SIDETRACE_API void sidetrace_private_hook_is_off(const char *message);

/* For the `versions` of every later trace. */
SIDETRACE_API void sidetrace_private_set_version(const char *name, const char *number);

/* As sidetrace_link_processes, but the child of a fork starts no thread until it needs one. */
SIDETRACE_API void sidetrace_private_link_dormant(void);
/* The program has imported sidetrace, or a framework that it records. */
SIDETRACE_API void sidetrace_private_note_instrumented(void);

/* All that the library does at exit, of which sidetrace_finish is the first part. */
SIDETRACE_API void sidetrace_private_exit(void);

SIDETRACE_API bool sidetrace_private_flight_is_on(void);

/* When an exception is ending the process. */
SIDETRACE_API void sidetrace_private_crashed(const char *message);

#ifdef __cplusplus
}
#endif
