/* Follows one process's capture from the request to the final report, and writes its trace. */
#pragma once

#include "capture/destination.h"
#include "client/discovery.h"

enum member_state {
    MEMBER_FOLLOWING,
    MEMBER_DOWNLOADING,
    MEMBER_WRITABLE, /* its journal is here, and member_write is next */
    MEMBER_DONE,
};

/* Set the first three members and zero the rest. */
struct member {
    struct found_process *process;
    bool detach;
    struct trace_sink *observer; /* gets the trace's events; may be NULL */

    enum member_state state;
    struct capture_news news; /* the latest; its report is the result */
    uint64_t news_count;
    int64_t asked_ns; /* when it was asked for news that has not come, or 0 */
    bool is_out_of_step;
    bool has_written;
    struct destination *download; /* where a remote rank's trace goes */
    int64_t bytes_left;
};

void member_begin(struct member *member, const struct command *capture);
void member_send(struct member *member, const struct command *command);
/* Acts on all that has arrived, without waiting. */
void member_advance(struct member *member);
/* For one that has fallen silent. */
void member_give_up(struct member *member);

/* For a writer's thread. These order nothing. */
struct writing {
    const _Atomic bool *must_leave;
    _Atomic int percent;
};

/* Takes a while. If it had to leave, the member stays writable, and the job writes the trace. */
void member_write(struct member *member, struct writing *writing);
void member_end(struct member *member);
