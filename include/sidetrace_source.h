/* The interface between sidetrace and a source of events, such as a framework or a device.
 *
 * For each capture that asks for one of its activities, a source is called in this order, one call
 * at a time, on a background thread of its own:
 *
 *     prepare  [ start  toggle...  stop  flush ]  release
 *
 * After a prepare that succeeds, release is called exactly once. After a start that succeeds, stop
 * and flush are called exactly once. A call that passes its deadline is named in the report and the
 * capture goes on without the source; if it returns later, the remaining calls are still made. */
#ifndef SIDETRACE_SOURCE_H
#define SIDETRACE_SOURCE_H

#include "sidetrace.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SIDETRACE_SOURCE_VERSION 1

/* Takes events that are known only after they happened, from any thread. Valid from start until
 * release returns. */
typedef struct sidetrace_sink sidetrace_sink;

struct sidetrace_source_call {
    size_t size;
    uint64_t activities; /* those of the source's that are on now */
    sidetrace_sink *sink;
    /* A call that fails, and any release, may put a short stable code and a sentence here, for the
     * report. */
    char reason[32];
    char message[384];
    const struct sidetrace_request *request; /* valid until release returns */
};

/* Returns 0 or a negative errno. -ENODEV from prepare or flush means that there is nothing to
 * record on this machine, which does not make the capture partial. */
typedef int sidetrace_source_function(void *context, struct sidetrace_source_call *call);

struct sidetrace_source {
    size_t size;
    uint32_t version; /* SIDETRACE_SOURCE_VERSION */
    const char *name; /* up to 31 bytes; copied */
    uint64_t activities;
    void *context;
    int64_t prepare_timeout_ns; /* 0: 30 s */
    int64_t call_timeout_ns;    /* for each other call; 0: 5 s */
    /* Any of these may be NULL. */
    sidetrace_source_function *prepare;
    sidetrace_source_function *start; /* before the window opens */
    sidetrace_source_function *toggle;
    sidetrace_source_function *stop;  /* after the window closed */
    sidetrace_source_function *flush; /* the last chance to use the sink */
    sidetrace_source_function *release;
};

/* Adds a source for the life of the process. The table is copied.
 * 0, -EINVAL, -EPROTO (another version), -EEXIST (that name) or -ENOSPC. */
SIDETRACE_API int sidetrace_source_register(const struct sidetrace_source *source);

/* A plug-in is a shared object that defines this table, and leaves whatever is slow or can fail to
 * its prepare. It need not link the library, and is never unloaded. */
extern SIDETRACE_API const struct sidetrace_source sidetrace_plugin;

/* ---- The sink ----
 *
 * Times are on CLOCK_MONOTONIC. Strings and arguments are copied. Each function that records
 * returns 0, or:
 *
 *     -EINVAL   the call is malformed
 *     -ERANGE   the event is outside the window, or the capture takes no more
 *     -ENOBUFS  the event was dropped, and is counted in the report
 *
 * SIDETRACE_ARG_FLOW_FROM and SIDETRACE_ARG_FLOW_TO work on timed spans and on a device's work as
 * they do on other spans. The two ends of a flow may be recorded in either order. */

struct sidetrace_timed_span {
    size_t size;
    uint64_t activity;
    const char *name;
    sidetrace_name row; /* the title of the row that shows it */
    int64_t start_ns;
    int64_t end_ns;
    const struct sidetrace_arg *args;
    size_t arg_count;
};

/* Records a span that began inside the window. One with malformed `args` is dropped. */
SIDETRACE_API int sidetrace_sink_span(sidetrace_sink *sink,
                                      const struct sidetrace_timed_span *span);

struct sidetrace_timed_counter {
    size_t size;
    uint64_t activity;
    const char *name;
    int64_t time_ns;
    const struct sidetrace_arg *args; /* one integer or double for each series */
    size_t arg_count;
};

/* Records a counter's values at a time inside the window. */
SIDETRACE_API int sidetrace_sink_counter(sidetrace_sink *sink,
                                         const struct sidetrace_timed_counter *counter);

/* All the sources of a process share the devices' indexes, which are below this. */
#define SIDETRACE_MAX_DEVICES 64

struct sidetrace_device {
    size_t size;
    uint32_t index;
    const char *name;
    /* The keys "id", "name" and "clockShiftNs" are taken. */
    const struct sidetrace_arg *properties;
    size_t property_count;
};

/* Adds a device to the trace's deviceProperties. Its first description in a capture counts. */
SIDETRACE_API int sidetrace_sink_device(sidetrace_sink *sink,
                                        const struct sidetrace_device *device);

/* A span launches work if its last argument is a SIDETRACE_ARG_FLOW_FROM with this key. The value
 * is the work's correlation. Record the launch before its work. */
#define SIDETRACE_LAUNCH_FLOW "ac2g"

/* Show the annotation around the launch over the work too, as a gpu_user_annotation. */
#define SIDETRACE_WORK_ANNOTATED UINT32_C(1)

/* Arguments that many items of work have in common, such as a kernel's dimensions. They are checked
 * and converted once, and so are recorded several times faster. Any capture may use them. */
typedef struct sidetrace_packed_args sidetrace_packed_args;

/* Copies the arguments and their strings. 0, -EINVAL or -ENOMEM. */
SIDETRACE_API int sidetrace_pack_args(const struct sidetrace_arg *args, size_t count,
                                      sidetrace_packed_args **packed);
/* Work that has been recorded does not need them. NULL is ignored. */
SIDETRACE_API void sidetrace_packed_args_release(sidetrace_packed_args *packed);

struct sidetrace_device_work {
    size_t size;
    uint64_t activity; /* one of SIDETRACE_GPU */
    const char *name;
    sidetrace_name interned_name; /* if not 0, it replaces `name`, and is faster */
    uint32_t flags;               /* SIDETRACE_WORK_* */
    int64_t start_ns;
    int64_t end_ns;
    int64_t device;       /* an index */
    int64_t stream;       /* below 2^32; SIDETRACE_UNSET for a wait on the whole device */
    uint64_t correlation; /* its launch's, or 0 */
    const sidetrace_packed_args *packed_args; /* or NULL; they go before `args` */
    const struct sidetrace_arg *args;
    size_t arg_count;
};

/* Records an array of finished work, each item on the row of its device and stream. All items have
 * the same `size`. It goes on after an item that fails, and returns the first error.
 *
 * Work often runs after the window has closed, so its times are not compared with the window. Pass
 * the work that was launched while its activity was being recorded. */
SIDETRACE_API int sidetrace_sink_work(sidetrace_sink *sink,
                                      const struct sidetrace_device_work *work, size_t count);

/* Adds events that the source lost to the report's `dropped`, which makes the capture partial.
 * 0, -EINVAL, or -ERANGE if the capture takes no more. */
SIDETRACE_API int sidetrace_sink_lost(sidetrace_sink *sink, int64_t count);

/* When the window opened and closed. 0, -EINVAL, or -EAGAIN unless it has done both. */
SIDETRACE_API int sidetrace_sink_window(sidetrace_sink *sink, int64_t *opened_ns,
                                        int64_t *closed_ns);

/* ---- Steps ---- */

/* sidetrace_step on a framework's behalf. It counts until the program steps by itself, and
 * `step_source` (such as "optimizer") appears in the report. */
SIDETRACE_API void sidetrace_step_inferred(const char *step_source);

#ifdef __cplusplus
}
#endif

#endif
