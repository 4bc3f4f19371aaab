/* Keeps asking ranks for their status and stacks, and never waits for any one of them. */
#pragma once

#include <poll.h>

#include "cli/top_samples.h"
#include "client/discovery.h"

struct watched_rank {
    struct found_process process; /* with an error, its status is the last that was known */
    struct recent_samples samples;
    char no_stacks[256]; /* why it has none, or empty */
    int64_t closed_ns;   /* when its connection ended */

    bool is_asked; /* at most one question is open, so a slow rank is asked less */
    enum operation question;
    int64_t asked_ns;
    int64_t status_due_ns;
    int64_t sample_due_ns;
    struct stack_dump dump; /* as far as it has arrived */
};

/* A zeroed one is empty. */
struct watched_job {
    ARRAY(struct watched_rank *) ranks; /* in order of rank */
    const char *const *mine;
    unsigned short random[3];
};

/* Takes the list over, and keeps what is known of the ranks that it had. False without memory. */
bool watched_job_update(struct watched_job *job, process_list *found);
/* Asks what is due, and takes answers. It returns by the deadline, or once any of `others` is
 * ready. False without memory. */
bool watched_job_poll(struct watched_job *job, int64_t deadline_ns, struct pollfd *others,
                      size_t other_count);
void watched_job_free(struct watched_job *job);

static inline bool rank_answers(const struct watched_rank *rank)
{
    return rank->process.error.code == 0;
}
