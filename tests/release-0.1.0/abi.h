/* The structures of release 0.1.0, and the functions that take them. Never change this file. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define SIDETRACE_USER_ANNOTATION (UINT64_C(1) << 1)
#define SIDETRACE_UNSET (-1)
#define SIDETRACE_MAX_SOURCES 16
#define SIDETRACE_SOURCE_VERSION 1

typedef uint32_t sidetrace_name;

enum sidetrace_arg_type {
    SIDETRACE_ARG_NULL,
    SIDETRACE_ARG_BOOL,
    SIDETRACE_ARG_INT,
    SIDETRACE_ARG_DOUBLE,
    SIDETRACE_ARG_TEXT,
    SIDETRACE_ARG_FLOW_FROM,
    SIDETRACE_ARG_FLOW_TO,
    SIDETRACE_ARG_JSON,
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

struct sidetrace_request {
    size_t size;
    int64_t steps;
    int64_t duration_ns;
    int64_t start_step;
    int64_t align;
    int64_t start_at_ns;
    int64_t delay_ns;
    int64_t warmup_steps;
    int64_t warmup_ns;
    int64_t step_timeout_ns;
    uint64_t activities;
    const char *output;
    int64_t buffer_size;
    int64_t max_size;

    int64_t shapes;
    int64_t stacks;
    int64_t memory;
    int64_t flops;

    int64_t last_ns;
    int64_t last_steps;
};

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
    SIDETRACE_STATUS_NONE,
    SIDETRACE_STATUS_RUNNING,
    SIDETRACE_STATUS_OK,
    SIDETRACE_STATUS_ERROR,
    SIDETRACE_STATUS_UNAVAILABLE,
};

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
    struct sidetrace_stage_report stages[SIDETRACE_STAGE_DONE];
    size_t source_count;
    struct sidetrace_source_report sources[SIDETRACE_MAX_SOURCES];
    int64_t clock_offset_ns;
    int64_t clock_error_ns;

    char trigger[16];
    char trigger_message[768];
    int64_t reach_ns;
};

typedef struct sidetrace_capture sidetrace_capture;

struct sidetrace_flight {
    size_t size;
    int64_t ring_size;
    uint64_t activities;
    int64_t shapes;
    const char *output;
    double slow_step_factor;
    int64_t slow_step_ns;
    int64_t hang_ns;
    int64_t cooldown_ns;
    int64_t max_files;
    int64_t max_bytes;
};

struct sidetrace_trace_options {
    size_t size;
    int64_t duration_ms;
    int64_t num_tracing_attempts;
    int64_t host_tracer_level;
    int64_t device_tracer_level;
    int64_t delay_ms;
    double timeout_s;
    double interval_s;

    const struct sidetrace_request *request;
    const char *ranks;
    const char *token_file;
};

typedef struct sidetrace_remote sidetrace_remote;

typedef void sidetrace_stage_callback(void *context, enum sidetrace_stage entered,
                                      const struct sidetrace_report *report);

typedef struct sidetrace_sink sidetrace_sink;

struct sidetrace_source_call {
    size_t size;
    uint64_t activities;
    sidetrace_sink *sink;

    char reason[32];
    char message[384];
    const struct sidetrace_request *request;
};

typedef int sidetrace_source_function(void *context, struct sidetrace_source_call *call);

struct sidetrace_source {
    size_t size;
    uint32_t version;
    const char *name;
    uint64_t activities;
    void *context;
    int64_t prepare_timeout_ns;
    int64_t call_timeout_ns;

    sidetrace_source_function *prepare;
    sidetrace_source_function *start;
    sidetrace_source_function *toggle;
    sidetrace_source_function *stop;
    sidetrace_source_function *flush;
    sidetrace_source_function *release;
};

struct sidetrace_timed_span {
    size_t size;
    uint64_t activity;
    const char *name;
    sidetrace_name row;
    int64_t start_ns;
    int64_t end_ns;
    const struct sidetrace_arg *args;
    size_t arg_count;
};

sidetrace_name sidetrace_intern(const char *text);
int sidetrace_request_set(struct sidetrace_request *request, const char *field, const char *value,
                          char *message, size_t message_size);
int sidetrace_request_configure(struct sidetrace_request *request, const char *text, char *message,
                                size_t message_size);
int sidetrace_request_check(const struct sidetrace_request *request, char *message,
                            size_t message_size);
char *sidetrace_report_json(const struct sidetrace_report *report);
int sidetrace_capture_start(const struct sidetrace_request *request, sidetrace_capture **capture);
void sidetrace_capture_stop(sidetrace_capture *capture);
int sidetrace_capture_wait(sidetrace_capture *capture, enum sidetrace_stage stage,
                           int64_t timeout_ms);
int sidetrace_capture_report(sidetrace_capture *capture, struct sidetrace_report *report);
void sidetrace_capture_release(sidetrace_capture *capture);
int sidetrace_flight_set(struct sidetrace_flight *flight, const char *field, const char *value,
                         char *message, size_t message_size);
int sidetrace_start_flight(const struct sidetrace_flight *flight, char *message,
                           size_t message_size);
void sidetrace_stop_flight(void);
int sidetrace_snapshot(const char *reason, sidetrace_capture **capture);
int sidetrace_trace_detached(const char *service_addr, const char *logdir,
                             const struct sidetrace_trace_options *options,
                             sidetrace_remote **remote, char *message, size_t message_size);
int sidetrace_remote_wait(sidetrace_remote *remote, int64_t timeout_ms);
int sidetrace_remote_report(sidetrace_remote *remote, size_t index,
                            struct sidetrace_report *report);
void sidetrace_remote_release(sidetrace_remote *remote);
void sidetrace_on_stage(sidetrace_stage_callback *callback, void *context);
int sidetrace_listen(const char *address, const char *token_file, char *message,
                     size_t message_size);
void sidetrace_step(void);
int sidetrace_source_register(const struct sidetrace_source *source);
int sidetrace_sink_span(sidetrace_sink *sink, const struct sidetrace_timed_span *span);
