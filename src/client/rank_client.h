/* Follows one process's capture from the request to the final report, and writes its trace. */
#pragma once

#include "capture/destination.h"
#include "client/discovery.h"

enum rank_client_state {
    RANK_FOLLOWING,
    RANK_DOWNLOADING,
    RANK_WRITABLE, /* its journal is here, and rank_client_write is next */
    RANK_REDUCED,  /* its summary is here, and rank_client_decide is next */
    RANK_DONE,
};

/* Follows the traces as they are written, on several threads at once. */
struct trace_observer {
    struct event_consumer *(*begin)(void *context, size_t target);
    void (*end)(void *context, size_t target, const struct trace_info *info); /* if it is written */
    void *context;
    /* With `reduce`, once all ranks have ended: sets `is_chosen` where it wants the trace. */
    void (*choose)(void *context);
};

/* Set the first four members and zero the rest. */
struct rank_client {
    struct found_process *process;
    bool detach;
    const struct trace_observer *observer; /* may be NULL */
    size_t position;                       /* among the targets */

    enum rank_client_state state;
    struct capture_progress progress; /* the latest; its report is the result */
    uint64_t progress_count;
    int64_t asked_ns; /* when it was asked for progress that has not come, or 0 */
    bool is_out_of_step;
    bool goes_by_time;            /* where the others go by steps */
    struct destination *download; /* where a remote rank's trace goes */
    int64_t bytes_left;

    bool asks_to_reduce;
    bool port_reduces;
    bool is_reduced;              /* the summary is its node's */
    bool is_chosen;               /* to be fetched */
    struct rank_summary *summary; /* or NULL; coordinator_free frees it */
};

void rank_client_begin(struct rank_client *client, const struct command *capture);
void rank_client_send(struct rank_client *client, const struct command *command);
/* Acts on all that has arrived, without waiting. */
void rank_client_advance(struct rank_client *client);
/* For one that has fallen silent. */
void rank_client_give_up(struct rank_client *client);

/* For one that is reduced: asks for its trace, or else lets the node discard it. */
void rank_client_decide(struct rank_client *client, bool fetches);

/* For a writer's thread. These order nothing. */
struct writing {
    const _Atomic bool *must_leave;
    _Atomic int percent;
};

/* Takes a while. If it had to leave, the client stays writable, and the job writes the trace. */
void rank_client_write(struct rank_client *client, struct writing *writing);
void rank_client_end(struct rank_client *client);
