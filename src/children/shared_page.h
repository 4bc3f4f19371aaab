/* The page that a whole tree of processes shares. A capture posts its request there, and the
 * workers below its process record too. One page, and not one for each parent, keeps a grandchild
 * in reach when the process between them has ended.
 *
 * Each process holds a lock on the byte of its slot, which the kernel lets go when it dies. The
 * atomics are sequentially consistent. */
#pragma once

#include <inttypes.h>
#include <limits.h>

#include "base/eventcount.h"
#include "base/own_fds.h"
#include "capture/window.h"
#include "sidetrace.h"

enum { PAGE_SLOTS = 1024, PAGE_POSTS = 64, PAGE_INQUIRIES = 32, MAX_GENERATIONS = 32 };

/* The ids of the processes above one, the first process first. */
struct ancestry {
    uint32_t count;
    uint64_t ids[MAX_GENERATIONS];
};

enum slot_state {
    SLOT_DORMANT, /* it has no thread, and starts one at its first event */
    SLOT_WORKER,
    SLOT_RANK,
};

struct process_slot {
    _Atomic uint64_t id; /* stored after `ancestry`; 0 meanwhile */
    struct ancestry ancestry;
    _Atomic int pid; /* in its own namespace */
    _Atomic enum slot_state state;
    _Atomic bool is_instrumented;
    _Atomic bool trains; /* unlike `state`, which is as of the last post, this is up to date */
    _Atomic uint64_t posts_seen;     /* the page's `posts_made`, when it last acted on the posts */
    _Atomic uint64_t joined;         /* the capture whose journal it is still writing, or 0 */
    _Atomic uint64_t inquiries_seen; /* the page's `inquiries_made`; stored after its replies */
    _Atomic int64_t history_rate;    /* at which the workers below it are to keep samples, or 0 */
    /* When a process below it last began to follow: any, and an instrumented one. */
    _Atomic int64_t follower_began_ns;
    _Atomic int64_t recorder_began_ns;
};

enum post_count {
    COUNT_JOINED,
    COUNT_SAVED,  /* of those, with all that they recorded in their journals */
    COUNT_ABSENT, /* they should have joined, and could not */
    COUNT_RANKS,  /* they are captured for themselves */
    POST_COUNTS
};

/* The owner fills it in and then sets `open`. A worker copies it, and checks that `open` stands. */
struct post {
    _Atomic uint64_t owner;  /* a process's id, or 0 while it is free */
    _Atomic uint64_t serial; /* of its capture */
    _Atomic uint64_t open;   /* the same while workers should record; else 0 */
    struct window_mirror window;
    _Atomic uint32_t counts[POST_COUNTS];
    _Atomic int64_t last_start_ns; /* until when a worker, or a source of one, did not record */
    bool wants_version_1;
    struct sidetrace_request request;
    char directory[PATH_MAX];
};

struct question {
    enum { QUESTION_SAMPLES, QUESTION_STACKS } kind;
    int64_t from_ns; /* of the samples, like the next */
    int64_t until_ns;
};

/* It is filled in and read as a post is. Each worker makes a file in the directory. */
struct inquiry {
    _Atomic uint64_t owner; /* a process's id, or 0 while it is free */
    _Atomic uint64_t open;  /* a serial while the owner waits; else 0 */
    struct question question;
    char directory[PATH_MAX];
};

/* From the directory and the worker's id. */
#define REPLY_PATH_FORMAT "%s/%" PRIx64

struct shared_page {
    char magic[24];
    uint64_t first_id; /* random, so that it also tells one page from another */
    _Atomic uint64_t last_id;
    _Atomic uint64_t posts_made;
    _Atomic uint64_t inquiries_made;
    _Atomic uint32_t slots_used;
    struct eventcount posted;
    struct eventcount replied;
    struct process_slot slots[PAGE_SLOTS];
    struct post posts[PAGE_POSTS];
    struct inquiry inquiries[PAGE_INQUIRIES];
};

struct page_handle {
    struct shared_page *page; /* NULL if there is none */
    struct own_fd file;
};

/* Both are false if it cannot be had. */
bool shared_page_create(struct page_handle *handle);
bool shared_page_open(struct page_handle *handle, const char *path, uint64_t first_id);

/* For a process or a capture. */
uint64_t shared_page_new_id(struct shared_page *page);
/* NULL if all are taken. */
struct process_slot *shared_page_take_slot(const struct page_handle *handle, uint64_t id,
                                           const struct ancestry *ancestry);
/* The slot that has or last had that id, or NULL. */
struct process_slot *shared_page_find_slot(struct shared_page *page, uint64_t id);
/* Whether another process holds it. It never waits. */
bool shared_page_slot_is_held(const struct page_handle *handle, const struct process_slot *slot);
/* That process's pid, which is 0 if it is outside this one's namespace; or -1. */
int64_t shared_page_slot_holder(const struct page_handle *handle, const struct process_slot *slot);
/* Makes that process the owner of a post or an inquiry, if it is free or its owner has died. */
bool shared_page_claim(const struct page_handle *handle, _Atomic uint64_t *owner, uint64_t id);
/* Whether that process is among the ancestors, with no rank in between. */
bool shared_page_works_for(struct shared_page *page, const struct ancestry *ancestry, uint64_t id);
/* For a process that cannot record: the posts of its ancestors learn of it. */
void shared_page_count_absent(struct shared_page *page, const struct ancestry *ancestry);

static inline size_t shared_page_slot_count(struct shared_page *page)
{
    uint32_t used = atomic_load(&page->slots_used);
    return used < PAGE_SLOTS ? used : PAGE_SLOTS;
}
