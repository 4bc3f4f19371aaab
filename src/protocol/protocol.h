/* The messages between a job and its clients: one JSON object a line. docs/formats.md lists them.
 */
#pragma once

#include "base/json_emit.h"
#include "capture/capture.h"
#include "model/activities.h"
#include "protocol/rank_summary.h"
#include "protocol/vitals.h"
#include "ring/diagnosis.h"
#include "runtime/identity.h"
#include "runtime/role.h"

#define PROTOCOL_VERSION 1
/* In a message. Sums of steps then cannot overflow. */
#define MAX_STEP (INT64_MAX / 2 + INT64_MAX / 16)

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
    OP_STACKS,
    /* The rest are for a node's port. */
    OP_HELLO,
    OP_TOKEN,
    OP_LIST,
    OP_CLOCK,
    OP_ATTACH,
    OP_FETCH,
    OPERATIONS
};

/* Padded with NULs. */
struct token {
    char text[257];
};

/* Why the flight recorder saves. Each step is one more than its number, or 0 for none. */
struct snapshot_reason {
    char trigger[16];
    char message[256];
    int64_t until_step; /* the last that the snapshot is to hold */
    int64_t slow_step;
    bool is_by_index; /* they are the receiver's indices, and not the program's numbers */
    /* For the files' names, so that all ranks' are alike. The step is by the program's number. */
    int64_t named_step;
    int64_t named_unix_ns;
};

struct trigger {
    struct snapshot_reason reason;
    int64_t last_steps;
    bool is_heard;  /* from another rank, so it is not passed on */
    int64_t age_ns; /* of one that is heard: how long ago it fired, or 0 */
};

/* From a client. Each operation uses the members that name it. */
struct command {
    enum operation operation;
    struct sidetrace_request request; /* capture; of commit, the start */
    char output[PATH_MAX];            /* where a decoded request keeps its output */
    bool add_rank;                    /* capture */
    bool yields;                      /* capture */
    bool detach;                      /* capture */
    bool hold;                        /* capture */
    bool reduce;                      /* capture, through a port */
    struct clock_offset clock;        /* capture */
    int64_t journal_version; /* capture: the newest that the client reads; 0 if it does not say */
    bool is_out_of_step;     /* commit */
    struct snapshot_reason reason;  /* trigger; of capture, until_step; of commit, is_by_index */
    struct token token;             /* token */
    int64_t pid;                    /* attach */
    uint64_t activities;            /* toggle */
    bool on;                        /* toggle */
    bool skips_workers;             /* stacks */
    struct sidetrace_report report; /* written */
};

struct job_status {
    struct process_identity process;
    char job[JOB_NAME_SIZE]; /* the same for all processes under one `sidetrace run` */
    bool has_role;           /* a job of 0.1.0 does not say */
    enum process_role role;
    char command[256];
    int64_t step; /* SIDETRACE_UNSET until the job steps */
    struct step_position position;
    int64_t step_ns;
    struct vitals vitals;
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
    /* The lines of model/stack_dump.h, which has their codec. */
    ANSWER_PROCESS,
    ANSWER_THREAD,
    ANSWER_SUMMARY,
    ANSWER_TYPES
};

/* From a job. */
struct answer {
    enum answer_type type;
    char reason[32];    /* error */
    char message[1024]; /* error; in a node's list, why the rank does not answer */
    int64_t number;     /* the Unix time in ns, or the bytes of the file that follow */
    struct text line;   /* from which it was decoded */
    struct job_status status;
    struct capture_progress progress; /* of a summary, only the report */
    struct rank_summary summary;
};

static inline bool answer_is_of_stacks(const struct answer *answer)
{
    return answer->type == ANSWER_PROCESS || answer->type == ANSWER_THREAD;
}

void command_encode(struct buffer *out, const struct command *command);
int command_decode(struct text line, struct command *command, struct error *error);
void answer_encode(struct buffer *out, const struct answer *answer);
int answer_decode(struct text line, struct answer *answer, struct error *error);

/* The object that `sidetrace ls --json` prints. */
void job_status_emit(struct json_emitter *json, const char *key, const struct job_status *status);
void job_status_emit_members(struct json_emitter *json, const struct job_status *status);
const char *role_name(enum process_role role);
/* The stage of its running capture, or "idle". */
const char *job_status_stage(const struct job_status *status);
