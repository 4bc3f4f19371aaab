/* The table in which a submitter says what kind of capture it wants, and adds its own work to the
 * capture's drain. */
#pragma once

#include "capture/destination.h"
#include "capture/window.h"
#include "journal/writer.h"
#include "model/outcome.h"
#include "record/clock.h"

/* The reasons of a source that was slow to start. */
#define SOURCE_LATE "late"
#define SOURCE_NOT_READY "not_ready"

/* What a drain shares with its hooks. Only the drain's thread uses it. */
struct drain {
    const struct sidetrace_request *request;
    struct clock_pair asked;
    struct pool *pool;
    struct window *window; /* for the window's functions */
    struct window seen;    /* a copy, as of the present round */
    struct destination destination;
    struct journal_writer journal;
    bool wants_version_1;
    bool has_journal;
    bool is_cancelled;        /* as of `end`, like the next */
    int64_t missing_until_ns; /* when the last gap in a source's events ended, or 0 */

    /* For the hooks to fill in. */
    struct error start_error; /* in `prepare` */
    struct report_facts facts;
    struct sidetrace_report additions; /* sources, and the members about a trigger */
};

/* Any function may be NULL. All but the first run on the drain's thread, in this order. */
struct drain_hooks {
    size_t state_size; /* each capture has that many zeroed bytes of `state` */
    /* On the submitter's thread. If true, the window opens only after `follow` has seen that its
     * start is near; a fixed start does not wait. */
    bool (*delays_start)(void);
    void (*prepare)(void *state, struct drain *drain);
    /* These only if there is a journal. */
    void (*begin)(void *state, struct drain *drain);  /* it has its info, and nothing else */
    void (*follow)(void *state, struct drain *drain); /* whenever the window may have changed */
    pool_visitor *records;
    void (*saved)(void *state, bool is_last); /* a round's records are in the file */
    /* These always. */
    void (*end)(void *state, struct drain *drain); /* the last chance for records and facts */
    void (*done)(void *state, const struct drain *drain, const struct sidetrace_report *report);
};

enum { MAX_DRAIN_HOOKS = 2 };

struct capture_kind {
    enum window_kind window;
    /* The window does not wait for the sources. One that starts late is an error, unless the window
     * is a background one or the source ran in the parent at the fork. */
    bool opens_at_once;
    bool is_unlogged; /* its hooks pass the outcome on */
    /* How many of this kind may be unfinished, or 0; and what to call them. */
    unsigned max_unfinished;
    const char *plural;
    const struct drain_hooks *hooks[MAX_DRAIN_HOOKS];
};
