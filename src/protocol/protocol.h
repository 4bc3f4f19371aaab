/* The messages between a job and its clients: one JSON object a line. docs/protocol.md lists them.
 */
#pragma once

#include "base/buffer.h"
#include "capture/capture.h"
#include "model/activities.h"
#include "ring/diagnosis.h"
#include "runtime/identity.h"

#define PROTOCOL_VERSION 1

enum operation {
    OP_STATUS,
    OP_CAPTURE,
    OP_PROGRESS,
    OP_STOP,
    OP_CANCEL,
    OP_TOGGLE,
    OP_WRITTEN,
    OP_COMMIT,
    OP_TRIGGER,
    /* The rest are for a node's port. */
    OP_HELLO,
    OP_TOKEN,
    OP_LIST,
    OP_CLOCK,
    OP_ATTACH,
    OPERATIONS
};

/* Padded with NULs. */
struct token {
    char text[257];
};

/* From a client. Each operation uses the members that name it. */
struct command {
    enum operation operation;
    struct sidetrace_request request; /* capture; of commit, the start */
    char output[PATH_MAX];            /* where a decoded request keeps its output */
    bool add_rank;                    /* capture */
    bool detach;                      /* capture */
    bool hold;                        /* capture */
    struct clock_offset clock;        /* capture */
    struct snapshot_reason reason;    /* alarm; of capture, the step until which to look back */
    struct token token;               /* token */
    int64_t pid;                      /* attach */
    uint64_t activities;              /* toggle */
    bool on;                          /* toggle */
    struct sidetrace_report report;   /* written */
};

struct job_status {
    struct process_identity process;
    char job[64]; /* the same for all processes under one `sidetrace run` */
    char command[256];
    int64_t step; /* SIDETRACE_UNSET until the job steps */
    int64_t step_ns;
    char step_source[64];
    char paused[ACTIVITIES_LIST_SIZE];
    bool has_flight;
    struct thread_places threads; /* known only to the flight recorder */
    bool has_capture;
    struct sidetrace_report capture; /* the newest, running or not */
};

enum answer_type {
    ANSWER_OK,
    ANSWER_ERROR,
    ANSWER_STATUS,
    ANSWER_PROGRESS,
    ANSWER_CLOCK,
    ANSWER_FILE,
    ANSWER_TYPES
};

/* From a job. */
struct answer {
    enum answer_type type;
    char reason[32];    /* error */
    char message[1024]; /* error; in a node's list, why the rank does not answer */
    int64_t number;     /* the Unix time in ns, or the bytes of the file that follow */
    struct job_status status;
    struct capture_progress progress;
};

void command_encode(struct buffer *out, const struct command *command);
int command_decode(struct text line, struct command *command, struct error *error);
void answer_encode(struct buffer *out, const struct answer *answer);
int answer_decode(struct text line, struct answer *answer, struct error *error);

/* The object that `sidetrace status --json` prints. */
void job_status_add_json(struct buffer *out, const struct job_status *status);
/* The stage of its running capture, or "idle". */
const char *job_status_stage(const struct job_status *status);
