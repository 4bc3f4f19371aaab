/* A process asks the workers below it a question, and each answers with a file. Unlike a capture,
 * this needs nothing of a worker but its follower thread, so it works beside one. */
#pragma once

#include "children/shared_page.h"

enum reply_state {
    REPLY_GIVEN,
    REPLY_DORMANT,
    REPLY_STOPPED,
    REPLY_LATE,
    REPLY_EXITED,
    REPLY_NO_FILE,
    REPLY_NOT_ASKED, /* too many questions are open */
};

struct worker_reply {
    int64_t pid;
    enum reply_state state;
    const char *path; /* if it is given; the file lasts until the visitor returns */
};

typedef void reply_visitor(void *context, const struct worker_reply *reply);

/* How long a worker that is not known to be stopped may take. */
#define REPLY_TIMEOUT_NS (2 * SECOND)

/* Visits each worker, in order of pid. The files go to a new directory whose path begins with
 * `prefix`, which is gone afterwards. */
void workers_ask(struct question question, const char *prefix, reply_visitor *visit, void *context);
/* Such as "it is stopped". */
const char *reply_state_text(enum reply_state state);

/* Has the workers keep a history of that many samples a second, or of none. It never waits. */
void workers_keep_samples(int64_t rate);
bool workers_are_keeping_samples(void);
