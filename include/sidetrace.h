/* sidetrace: capture a timeline of a running job without stalling it.
 *
 * Any thread may call any function here. None changes errno. Only the waits, sidetrace_trace,
 * sidetrace_finish, and those that start a server or the flight recorder, or load a plug-in can
 * wait. Errors are negative errno values. */
#ifndef SIDETRACE_H
#define SIDETRACE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SIDETRACE_VERSION "0.2.0"
#define SIDETRACE_API __attribute__((visibility("default")))

/* The version of the library that is loaded. */
SIDETRACE_API const char *sidetrace_version(void);

/* ---- Activities: one bit for each of Kineto's categories ---- */

#define SIDETRACE_CPU_OP (UINT64_C(1) << 0)
#define SIDETRACE_USER_ANNOTATION (UINT64_C(1) << 1)
#define SIDETRACE_CPU_INSTANT_EVENT (UINT64_C(1) << 2)
#define SIDETRACE_PYTHON_FUNCTION (UINT64_C(1) << 3)
#define SIDETRACE_KERNEL (UINT64_C(1) << 16)
#define SIDETRACE_GPU_MEMCPY (UINT64_C(1) << 17)
#define SIDETRACE_GPU_MEMSET (UINT64_C(1) << 18)
#define SIDETRACE_GPU_USER_ANNOTATION (UINT64_C(1) << 19)
#define SIDETRACE_CUDA_RUNTIME (UINT64_C(1) << 20)
#define SIDETRACE_CUDA_DRIVER (UINT64_C(1) << 21)
#define SIDETRACE_CUDA_SYNC (UINT64_C(1) << 22)
#define SIDETRACE_EXTERNAL_CORRELATION (UINT64_C(1) << 23)
#define SIDETRACE_OVERHEAD (UINT64_C(1) << 24)

/* The groups leave room for activities that later releases add. */
#define SIDETRACE_CPU UINT64_C(0x0000ffff)
#define SIDETRACE_GPU UINT64_C(0xffff0000)
#define SIDETRACE_ALL (SIDETRACE_CPU | SIDETRACE_GPU)

/* Reads a list such as "cpu_op,gpu". On -EINVAL, `message` (which may be NULL) says why. */
SIDETRACE_API int sidetrace_parse_activities(const char *list, uint64_t *activities, char *message,
                                             size_t message_size);

/* Switches activities for the whole process, until the next capture is requested. */
SIDETRACE_API void sidetrace_toggle(uint64_t activities, bool on);
/* Pauses nest: an activity is recorded again once each pause has had its resume. */
SIDETRACE_API void sidetrace_pause(uint64_t activities);
SIDETRACE_API void sidetrace_resume(uint64_t activities);

/* ---- Recording ---- */

/* Valid for the life of the process. 0 is no name: events that use it count as dropped. */
typedef uint32_t sidetrace_name;

/* Opaque. A zeroed span is not being recorded, and ending it does nothing. */
typedef struct sidetrace_span {
    uint64_t private_index;
    uint32_t private_thread;
    uint32_t private_epoch;
} sidetrace_span;

enum sidetrace_arg_type {
    SIDETRACE_ARG_NULL,
    SIDETRACE_ARG_BOOL,      /* value.integer */
    SIDETRACE_ARG_INT,       /* value.integer */
    SIDETRACE_ARG_DOUBLE,    /* value.real */
    SIDETRACE_ARG_TEXT,      /* value.text and length; copied */
    SIDETRACE_ARG_FLOW_FROM, /* value.integer: an arrow named `key` may start at this span */
    SIDETRACE_ARG_FLOW_TO, /* value.integer: it ends here, from the last FLOW_FROM of that value */
    SIDETRACE_ARG_JSON, /* as a text; shown as one unless it is a JSON value in printable ASCII */
};

struct sidetrace_arg {
    sidetrace_name key;
    enum sidetrace_arg_type type;
    union {
        int64_t integer;
        double real;
        const char *text;
    } value;
    size_t length;
};

/* Copies the text. Gives 0 if it is longer than 1 MiB or the 32 MiB of names are used up. */
SIDETRACE_API sidetrace_name sidetrace_intern(const char *text);
SIDETRACE_API sidetrace_name sidetrace_intern_bytes(const char *text, size_t length);

/* Spans, instants and counters made with an interned name are SIDETRACE_USER_ANNOTATION. */
SIDETRACE_API sidetrace_span sidetrace_begin(sidetrace_name name);
/* Any thread may end a span, also after a toggle or after the capture's end. */
SIDETRACE_API void sidetrace_end(sidetrace_span span);
SIDETRACE_API void sidetrace_instant(sidetrace_name name);
SIDETRACE_API void sidetrace_counter(sidetrace_name name, double value);

/* The general forms: one activity, a name that is copied and need not repeat, and arguments.
 * Each argument of a counter is one series. */
SIDETRACE_API sidetrace_span sidetrace_begin_text(uint64_t activity, const char *name,
                                                  size_t length, const struct sidetrace_arg *args,
                                                  size_t count);
SIDETRACE_API void sidetrace_instant_text(uint64_t activity, const char *name, size_t length,
                                          const struct sidetrace_arg *args, size_t count);
SIDETRACE_API void sidetrace_counter_text(uint64_t activity, const char *name, size_t length,
                                          const struct sidetrace_arg *args, size_t count);

/* Gives the trace that is being recorded, if any, a top-level key. A key's last value counts.
 * -EINVAL unless `json` is one JSON value in ASCII, -EEXIST for a key that traces have anyway, and
 * -E2BIG above 1 MiB. */
SIDETRACE_API int sidetrace_add_metadata(const char *key, const char *json);

/* Read it through sidetrace_is_recording. */
SIDETRACE_API extern uint64_t sidetrace_private_mask;

static inline bool sidetrace_is_recording(uint64_t activities)
{
    /* Pairs with the release in recorder_set_mask. */
    return (__atomic_load_n(&sidetrace_private_mask, __ATOMIC_ACQUIRE) & activities) != 0;
}

/* While nothing records, these two make a trace point one load and one branch, with no call. */
static inline sidetrace_span sidetrace_private_begin(sidetrace_name name)
{
    sidetrace_span none = {0, 0, 0};
    return __builtin_expect(sidetrace_is_recording(SIDETRACE_USER_ANNOTATION), 0)
               ? sidetrace_begin(name)
               : none;
}

static inline void sidetrace_private_end(sidetrace_span span)
{
    if (span.private_epoch != 0)
        sidetrace_end(span);
}

#define sidetrace_begin(name) sidetrace_private_begin(name)
#define sidetrace_end(span) sidetrace_private_end(span)

/* ---- Steps and rank ---- */

/* Ends the current step and begins the next. Step 0 is the work before the first call. */
SIDETRACE_API void sidetrace_step(void);
/* The same, and the step that begins gets this number. It must be below 2^62, and not negative. */
SIDETRACE_API int sidetrace_step_to(int64_t number);
/* Replaces the rank taken from the launcher's environment. `backend` may be NULL. */
SIDETRACE_API int sidetrace_set_rank(int rank, int world_size, const char *backend);

/* ---- Requests ---- */

#define SIDETRACE_UNSET (-1)
/* As a sample_rate. */
#define SIDETRACE_OFF (-1)

/* 0 leaves a member unset, except in start_step. docs/requests.md gives the meanings. */
struct sidetrace_request {
    size_t size;
    int64_t steps;
    int64_t duration_ns;
    int64_t start_step; /* SIDETRACE_UNSET, or a step */
    int64_t align;
    int64_t start_at_ns; /* since the Unix epoch */
    int64_t delay_ns;
    int64_t warmup_steps;
    int64_t warmup_ns;
    int64_t step_timeout_ns;
    uint64_t activities;
    const char *output; /* copied by sidetrace_capture_start */
    int64_t buffer_size;
    int64_t max_size;
    /* Details: 0 or 1. */
    int64_t shapes;
    int64_t stacks;
    int64_t memory;
    int64_t flops;
    /* The past, from the flight recorder. */
    int64_t last_ns;
    int64_t last_steps;
    /* Of Python's stacks, in Hz; or SIDETRACE_OFF. */
    int64_t sample_rate;
};

static inline void sidetrace_request_init(struct sidetrace_request *request)
{
    __builtin_memset(request, 0, sizeof *request);
    request->size = sizeof *request;
    request->start_step = SIDETRACE_UNSET;
}

#ifndef __cplusplus
/* For use inside a function. The pragmas let the caller name start_step without a warning. */
/* clang-format off */
#define SIDETRACE_REQUEST(...)                                                                     \
    (*(struct sidetrace_request[]){__extension__({                                                 \
        _Pragma("GCC diagnostic push")                                                             \
        _Pragma("GCC diagnostic ignored \"-Woverride-init\"")                                      \
        struct sidetrace_request sidetrace_private_request = {                                     \
            .size = sizeof(struct sidetrace_request), .start_step = SIDETRACE_UNSET, __VA_ARGS__}; \
        _Pragma("GCC diagnostic pop")                                                              \
        sidetrace_private_request;                                                                 \
    })})
/* clang-format on */
#endif

/* Sets a field from text, as the command line does: ("duration", "500ms"). For "output" the
 * request keeps the pointer. On -EINVAL, `message` (which may be NULL) has the field and the cause.
 */
SIDETRACE_API int sidetrace_request_set(struct sidetrace_request *request, const char *field,
                                        const char *value, char *message, size_t message_size);
/* Fills in what the request leaves unset from Kineto's configuration text (docs/migrating.md), and
 * logs the keys that have no effect. On -EINVAL, `message` (which may be NULL) has the line and
 * cause. */
SIDETRACE_API int sidetrace_request_configure(struct sidetrace_request *request, const char *text,
                                              char *message, size_t message_size);
/* Says why sidetrace_capture_start would give -EINVAL. */
SIDETRACE_API int sidetrace_request_check(const struct sidetrace_request *request, char *message,
                                          size_t message_size);

/* ---- Reports ---- */

enum sidetrace_stage {
    SIDETRACE_STAGE_PENDING,
    SIDETRACE_STAGE_WARMUP,
    SIDETRACE_STAGE_COLLECT,
    SIDETRACE_STAGE_WRITE,
    SIDETRACE_STAGE_DONE,
};

enum sidetrace_outcome {
    SIDETRACE_OUTCOME_RUNNING,
    SIDETRACE_OUTCOME_COMPLETE,
    SIDETRACE_OUTCOME_PARTIAL,
    SIDETRACE_OUTCOME_TRUNCATED,
    SIDETRACE_OUTCOME_CANCELLED,
    SIDETRACE_OUTCOME_REJECTED,
    SIDETRACE_OUTCOME_FAILED,
};

enum sidetrace_status {
    SIDETRACE_STATUS_NONE, /* a stage that was not entered */
    SIDETRACE_STATUS_RUNNING,
    SIDETRACE_STATUS_OK,
    SIDETRACE_STATUS_ERROR,
    SIDETRACE_STATUS_UNAVAILABLE, /* a source with nothing to record here */
};

#define SIDETRACE_MAX_SOURCES 16

struct sidetrace_stage_report {
    enum sidetrace_status status;
    int64_t duration_ns;
};

struct sidetrace_source_report {
    char name[32];
    enum sidetrace_status status;
    char reason[32];
    char message[384];
};

/* An empty text or SIDETRACE_UNSET stands for JSON's null. docs/reports.md gives the meanings. */
struct sidetrace_report {
    size_t size;
    char id[40];
    char host[72];
    int64_t pid;
    int64_t rank;
    enum sidetrace_outcome outcome;
    enum sidetrace_stage stage;
    char reason[32];
    char message[1024];
    char output[4096];
    int64_t first_step;
    int64_t last_step;
    char step_source[64];
    int64_t events;
    int64_t dropped;
    struct sidetrace_stage_report stages[SIDETRACE_STAGE_DONE]; /* indexed by stage */
    size_t source_count;
    struct sidetrace_source_report sources[SIDETRACE_MAX_SOURCES];
    int64_t clock_offset_ns; /* of a remote host's wall clock, ahead of the requester's */
    int64_t clock_error_ns;  /* its bound; 0 if it was not measured */
    /* Of a look back at the flight recorder; else the trigger is empty. */
    char trigger[16];
    char trigger_message[768];
    int64_t reach_ns;
};

SIDETRACE_API const char *sidetrace_stage_name(enum sidetrace_stage stage);
SIDETRACE_API const char *sidetrace_outcome_name(enum sidetrace_outcome outcome);
/* One line of JSON that the caller frees, or NULL without memory. */
SIDETRACE_API char *sidetrace_report_json(const struct sidetrace_report *report);

/* ---- Captures ---- */

typedef struct sidetrace_capture sidetrace_capture;

/* Returns at once: 0, -EINVAL for a malformed request, or -ENOMEM. A request that is refused (busy,
 * unwritable output) still gives a handle, whose report says `rejected`. */
SIDETRACE_API int sidetrace_capture_start(const struct sidetrace_request *request,
                                          sidetrace_capture **capture);
/* Ends the window now and keeps the trace. */
SIDETRACE_API void sidetrace_capture_stop(sidetrace_capture *capture);
/* Ends the window now and discards the trace, unless its file is already in place. */
SIDETRACE_API void sidetrace_capture_cancel(sidetrace_capture *capture);
/* 0 once the stage is reached, -ETIMEDOUT, or -ECANCELED if the capture ended without reaching it.
 * A capture reaches SIDETRACE_STAGE_DONE if it wrote a trace. A negative timeout is no limit. */
SIDETRACE_API int sidetrace_capture_wait(sidetrace_capture *capture, enum sidetrace_stage stage,
                                         int64_t timeout_ms);
/* The same, until the sources are ready and only the requested start is awaited. A thread that
 * steps can wait for this, but not for SIDETRACE_STAGE_COLLECT of a window that opens at its next
 * step. */
SIDETRACE_API int sidetrace_capture_wait_ready(sidetrace_capture *capture, int64_t timeout_ms);
/* Copies the report as it stands. Set report->size to sizeof *report first. */
SIDETRACE_API int sidetrace_capture_report(sidetrace_capture *capture,
                                           struct sidetrace_report *report);
/* Gives up the handle. The capture goes on. */
SIDETRACE_API void sidetrace_capture_release(sidetrace_capture *capture);

/* ---- The flight recorder ---- */

/* 0 leaves a member at its default. docs/flight.md gives the meanings. */
struct sidetrace_flight {
    size_t size;
    int64_t ring_size;
    uint64_t activities;
    int64_t shapes;
    const char *output; /* a directory; copied */
    double slow_step_factor;
    int64_t slow_step_ns;
    int64_t hang_ns;
    int64_t cooldown_ns;
    int64_t max_files;
    int64_t max_bytes;
    int64_t sample_rate;
    int64_t memory;
    double memory_share; /* on_memory: above 0, and at most 1 */
    int64_t memory_bytes;
};

/* Sets a field from text, as sidetrace_request_set does: ("on_slow_step", "3x"). */
SIDETRACE_API int sidetrace_flight_set(struct sidetrace_flight *flight, const char *field,
                                       const char *value, char *message, size_t message_size);
/* Turns the recorder on, or gives it new options, and waits up to a minute for its sources.
 * `flight` and `message` may be NULL. */
SIDETRACE_API int sidetrace_start_flight(const struct sidetrace_flight *flight, char *message,
                                         size_t message_size);
/* The ring keeps what it has. */
SIDETRACE_API void sidetrace_stop_flight(void);
/* Saves the ring, here and on the job's other ranks on this node, and returns at once. Either
 * argument may be NULL. */
SIDETRACE_API int sidetrace_snapshot(const char *reason, sidetrace_capture **capture);

/* ---- Captures of other processes, over TCP ---- */

/* torch_xla's arguments, and then ours. docs/remote.md gives the meanings. */
struct sidetrace_trace_options {
    size_t size;
    int64_t duration_ms;
    int64_t num_tracing_attempts;
    int64_t host_tracer_level;
    int64_t device_tracer_level;
    int64_t delay_ms;
    double timeout_s;
    double interval_s;
    /* Each may be NULL, and is copied. */
    const struct sidetrace_request *request; /* its steps, duration and activities come first */
    const char *ranks;                       /* such as "0,4-7" */
    const char *token_file;
};

static inline void sidetrace_trace_options_init(struct sidetrace_trace_options *options)
{
    struct sidetrace_trace_options defaults = {
        sizeof defaults, 1000, 3, 2, 1, 0, 120, 5, NULL, NULL, NULL};
    *options = defaults;
}

typedef struct sidetrace_remote sidetrace_remote;

/* Captures the ranks at a list of addresses into a directory, and returns at once. `options` may be
 * NULL. On an error there is no handle, and `message` (which may be NULL) says why. Exit gives the
 * attempt that is under way a bounded time to end. */
SIDETRACE_API int sidetrace_trace_detached(const char *service_addr, const char *logdir,
                                           const struct sidetrace_trace_options *options,
                                           sidetrace_remote **remote, char *message,
                                           size_t message_size);
/* The same, and then sidetrace_remote_wait without a limit. Release the handle whatever it gives.
 */
SIDETRACE_API int sidetrace_trace(const char *service_addr, const char *logdir,
                                  const struct sidetrace_trace_options *options,
                                  sidetrace_remote **remote, char *message, size_t message_size);
/* 0 if any trace was written, -ECANCELED if none was, -ETIMEDOUT, or another negative errno. */
SIDETRACE_API int sidetrace_remote_wait(sidetrace_remote *remote, int64_t timeout_ms);
/* Ends the windows now, keeps the traces, and makes no further attempt. */
SIDETRACE_API void sidetrace_remote_stop(sidetrace_remote *remote);
/* One for each rank, and for each host that was not reached. Set report->size first.
 * 0, -ENOENT past the last, or -EAGAIN before the end. */
SIDETRACE_API int sidetrace_remote_report(sidetrace_remote *remote, size_t index,
                                          struct sidetrace_report *report);
/* Gives up the handle, which may be NULL. The capture goes on. */
SIDETRACE_API void sidetrace_remote_release(sidetrace_remote *remote);

/* ---- The process ---- */

enum sidetrace_log_level { SIDETRACE_LOG_INFO, SIDETRACE_LOG_WARNING, SIDETRACE_LOG_ERROR };

typedef void sidetrace_stage_callback(void *context, enum sidetrace_stage entered,
                                      const struct sidetrace_report *report);
typedef void sidetrace_log_callback(void *context, enum sidetrace_log_level level,
                                    const char *line);

/* Callbacks run in order on one background thread, and a slow one delays no capture. Each replaces
 * the last; NULL removes it. A call that has begun runs on, so keep its context alive. Every
 * request ends with a call for SIDETRACE_STAGE_DONE. Without a log callback, warnings and errors go
 * to standard error. */
SIDETRACE_API void sidetrace_on_stage(sidetrace_stage_callback *callback, void *context);
SIDETRACE_API void sidetrace_on_log(sidetrace_log_callback *callback, void *context);

/* Lets the `sidetrace` command reach this process. Under `sidetrace run` it is already done. */
SIDETRACE_API int sidetrace_start_server(void);

/* Makes this process record whenever its parent does, into the parent's trace, and lets its own
 * children do the same. Parent and child both call it; the child of a fork need not. It calls
 * setenv. Under `sidetrace run`, and for Python, loading the library has done it. */
SIDETRACE_API void sidetrace_link_processes(void);

/* Also serves a TCP port, through which callers with the token reach every rank on this node.
 * `address` is PORT (on loopback) or HOST:PORT, and `token_file` and `message` may be NULL. Every
 * rank may call it. Returns the port, which the system chooses for 0, or a negative errno. */
SIDETRACE_API int sidetrace_listen(const char *address, const char *token_file, char *message,
                                   size_t message_size);

/* Lets `dyno gputrace` capture this process, by polling dynolog, which need not be running yet. It
 * unsets KINETO_USE_DAEMON, and gives -EBUSY if PyTorch was loaded with that set. */
SIDETRACE_API int sidetrace_start_dynolog(void);

/* Adds the source of a plug-in (see sidetrace_source.h). Loading it again does nothing. On an
 * error, `message` (which may be NULL) has the cause: that of the path, -ENOEXEC if it is no
 * plug-in, or one of sidetrace_source_register's. */
SIDETRACE_API int sidetrace_load_plugin(const char *path, char *message, size_t message_size);

/* Ends every capture, waits while writing makes progress, and refuses later requests. It runs at
 * exit; call it before _exit or exec, or before unloading what a source or callback uses. */
SIDETRACE_API void sidetrace_finish(void);

#ifdef __cplusplus
}
#endif

#endif
