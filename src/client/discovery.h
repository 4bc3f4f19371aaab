/* Finds the user's processes that can be captured, and tells which of them make up a job. */
#pragma once

#include "client/connection.h"
#include "protocol/sockets.h"

struct found_process {
    struct line_stream stream;
    struct job_status status; /* of one that did not answer, only the pid is known */
    struct error error;       /* why it did not answer */
    enum reason reason;       /* for that in a report, if not REASON_NOT_REACHED */
    char address[272];        /* of the port through which it was reached; empty if it is local */
    struct clock_offset clock;
    char socket[SOCKET_NAME_SIZE];
    /* The status has its pid in this process's namespace, if it has one there. */
    bool is_visible;
    int64_t inner_pid; /* in its own namespace */
    int64_t parent;
    int64_t launcher; /* the pid of the bystander above it, or 0 */
    size_t job;       /* equal for the processes of one job */
    /* Not a rank: a launcher above the ranks, or a worker or tool below one. */
    bool is_auxiliary;
};

/* Ordered by job and rank. */
typedef ARRAY(struct found_process) process_list;

int discover(process_list *found, struct error *error);
int discover_in(const char *directory, process_list *found, struct error *error);
void process_list_free(process_list *found);
