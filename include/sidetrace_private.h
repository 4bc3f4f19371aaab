/* For the Python package alone, which always ships with its library. Any release may change it. */
#pragma once

#include "sidetrace_source.h"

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

/* The calling thread's own state, which only that thread may give to the next two. It spares them a
 * call into the dynamic loader, which costs as much as the record itself. */
struct sidetrace_private_thread;
SIDETRACE_API struct sidetrace_private_thread *sidetrace_private_this_thread(void);
/* Begins an operator. Unlike sidetrace_begin_text, it checks and measures nothing: each text is
 * interned. */
SIDETRACE_API sidetrace_span sidetrace_private_begin_on(struct sidetrace_private_thread *thread,
                                                        sidetrace_name name,
                                                        const struct sidetrace_private_arg *args,
                                                        size_t count);
SIDETRACE_API void sidetrace_private_end_on(struct sidetrace_private_thread *thread,
                                            sidetrace_span span);

/* For the package of release 0.1.0, where it finds this library before its own. */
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

/* The process is one of Ray's actors, and so is captured for itself whether or not it steps. */
SIDETRACE_API void sidetrace_private_note_actor(void);

/* All that the library does at exit, of which sidetrace_finish is the first part. */
SIDETRACE_API void sidetrace_private_exit(void);

SIDETRACE_API bool sidetrace_private_flight_is_on(void);

struct sidetrace_private_block {
    uint64_t address; /* 0 for a request that failed */
    int64_t bytes;    /* of a free, 0 if the allocator does not tell */
    int64_t reserved; /* on its device */
    sidetrace_name operator_name;
    uint8_t device; /* 0 for the CPU, or a GPU's index plus one */
};

/* Where Python asked for a block. A name is 0 if it is not known. */
struct sidetrace_private_site {
    sidetrace_name place;
    sidetrace_name library_place;
    sidetrace_name module;
    uint8_t phase; /* these two are as in model/memory.h */
    uint8_t kind;
};

struct sidetrace_private_memory_functions {
    /* Whether the flight recorder wants blocks followed between captures too. */
    bool (*is_kept)(void);
    /* The caller serialises these three. A second start keeps what is known. */
    bool (*start)(bool with_events);
    void (*stop)(void);
    /* Finds out whether the CPU's allocator takes its blocks from libc's heap. */
    void (*test_heap)(void *(*allocate)(size_t), void (*release)(void *));
    /* A negative figure stays as it is. */
    void (*describe_device)(unsigned device, int64_t allocated, int64_t limit);
    void (*note_allocation)(const struct sidetrace_private_block *block,
                            const struct sidetrace_private_site *site);
    void (*note_free)(const struct sidetrace_private_block *block);
    /* `are_all` says that no other block is of that kind now. */
    void (*note_kind)(unsigned kind, const struct sidetrace_private_block *blocks, size_t count,
                      bool are_all);
};

SIDETRACE_API const struct sidetrace_private_memory_functions *sidetrace_private_memory(void);

/* What can count steps. Once one has, those before it in this list no longer do. */
enum sidetrace_private_stepper {
    SIDETRACE_PRIVATE_BY_JIT,
    SIDETRACE_PRIVATE_BY_FRAMEWORK, /* sidetrace_step_inferred */
    SIDETRACE_PRIVATE_BY_SYNC,
    SIDETRACE_PRIVATE_BY_ANNOTATION,
    SIDETRACE_PRIVATE_BY_PROGRAM, /* sidetrace_step */
    SIDETRACE_PRIVATE_BY_CHOICE,  /* --step-on */
};

/* `number` is the next step's, or SIDETRACE_UNSET. */
SIDETRACE_API void sidetrace_private_step(enum sidetrace_private_stepper stepper,
                                          const char *step_source, int64_t number);
/* Adds to a part of the present step, from any thread. The parts are those of enum step_part. */
SIDETRACE_API void sidetrace_private_account(unsigned part, int64_t time_ns);
/* Silences the lesser ones before this one's first step. */
SIDETRACE_API void sidetrace_private_claim_steps(enum sidetrace_private_stepper stepper);

/* Registers the source that runs XLA's profiler. Returns how long a session may last, or a negative
 * errno. */
SIDETRACE_API int64_t sidetrace_private_add_xla(const struct sidetrace_source *source);
/* Copies a serialised XSpace into the journal, once. 0, -ENOMEM or -ERANGE. */
SIDETRACE_API int sidetrace_private_attach_xspace(sidetrace_sink *sink, const char *bytes,
                                                  size_t length);
/* Monotonic, or 0 until it has. */
SIDETRACE_API int64_t sidetrace_private_window_opened_ns(sidetrace_sink *sink);
/* From now on the sources for GPUs are absent, since a process can have one tracer. */
SIDETRACE_API void sidetrace_private_leave_gpus_to_xla(void);

/* Calls the function, without the GIL if the thread has it. */
typedef void sidetrace_private_runner(void (*function)(void));
SIDETRACE_API void sidetrace_private_set_gil_runner(sidetrace_private_runner *runner);
/* For the library that `run --cuda-profiler` preloads. A start waits until the capture records. */
SIDETRACE_API void sidetrace_private_cuda_profiler(bool is_start);

/* When an exception is ending the process. */
SIDETRACE_API void sidetrace_private_crashed(const char *message);

#ifdef __cplusplus
}
#endif
