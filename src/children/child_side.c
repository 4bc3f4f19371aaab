/* The child's side: it records whenever its parent's board says so. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "capture/capture.h"
#include "capture/drain.h"
#include "capture/window.h"
#include "children/parent_side.h"
#include "request/fields.h"
#include "runtime/hooks.h"
#include "runtime/identity.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

#define LOOK_EVERY_NS SECOND
enum { START_TIMEOUT_MS = 1000, END_TIMEOUT_MS = 5000 };

/* Guards what follows, until the thread runs; then it is the thread's. captures_lock comes after.
 */
static struct lock lock = LOCK_INIT(LOCK_CHILD);
static struct shared_page_handle parent = {.file = {-1, 0}};
static struct process_slot *slot;
static sidetrace_capture *capture;
static bool has_family;

/* A pool ends its workers this way as soon as their results are in. */
static void drain_and_die(int number)
{
    if (lock_is_held()) { /* the drain may need that lock */
        lock_defer_signal(number);
        return;
    }
    drain_await_round();
    signal(number, SIG_DFL);
    raise(number);
}

static void replace_termination(void (*expected)(int), void (*wanted)(int))
{
    struct sigaction present;
    if (sigaction(SIGTERM, NULL, &present) == 0 && present.sa_handler == expected)
        sigaction(SIGTERM, &(struct sigaction){.sa_handler = wanted}, NULL);
}

/* A rank is captured for itself, and often in the same request as its parent. */
static bool is_a_rank(void)
{
    struct process_identity process = process_identify();
    return window_has_stepped_here() || process.has_own_rank ||
           (process.rank_origin == RANK_FROM_ENVIRONMENT && process.rank != parent.page->rank);
}

static void begin(uint64_t serial, bool opens_at_once)
{
    const struct shared_page *shared_page = parent.page;
    char output[PATH_MAX];
    struct sidetrace_request request = request_details_of(&shared_page->request);
    request.output = output;
    atomic_store(&slot->joined, serial);
    if (path_format(output, "%.*s/%d.sidetrace", (int)sizeof shared_page->directory - 1,
                    shared_page->directory, getpid()) != 0 ||
        atomic_load(&shared_page->capture) != serial || is_a_rank())
        return;
    struct capture_options options = {.is_for_parent = true, .opens_at_once = opens_at_once};
    drain_expect_rounds();
    if (capture_submit(&request, options, &capture, &(struct error){0}) != 0)
        capture = NULL;
    if (!capture || sidetrace_capture_wait(capture, SIDETRACE_STAGE_COLLECT,
                                           opens_at_once ? 0 : START_TIMEOUT_MS) == -ECANCELED)
        atomic_fetch_add(&parent.page->absent, !captures_are_finishing());
    replace_termination(SIG_DFL, drain_and_die);
}

static void follow(bool opens_at_once)
{
    struct shared_page *shared_page = parent.page;
    bool is_orphan = capture && kill((pid_t)shared_page->pid, 0) != 0;
    uint64_t serial = is_orphan ? 0 : atomic_load(&shared_page->capture);
    if (capture && serial != atomic_load(&slot->joined)) {
        sidetrace_capture_stop(capture);
        sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, END_TIMEOUT_MS);
        sidetrace_capture_release(capture);
        capture = NULL;
        replace_termination(drain_and_die, SIG_DFL);
    }
    if (serial > atomic_load(&slot->answered)) {
        begin(serial, opens_at_once);
        atomic_store(&slot->answered, serial);
    }
    uint64_t activities = atomic_load(&shared_page->activities);
    if (capture) {
        sidetrace_toggle(activities, true);
        sidetrace_toggle(~activities, false);
    } else {
        atomic_store(&slot->joined, 0);
    }
    eventcount_notify(&shared_page->replied);
}

static void *run_follower(void *unused)
{
    thread_become_background("sidetrace-child");
    for (;;) {
        uint32_t seen = eventcount_read(&parent.page->posted);
        follow(false);
        eventcount_wait(&parent.page->posted, seen,
                        capture ? monotonic_ns() + LOOK_EVERY_NS : NEVER);
    }
    return unused;
}

static void join_parent(void)
{
    const char *place = secure_getenv(SHARED_PAGE_VARIABLE);
    if (!parent.page && !(place && shared_page_open(&parent, place)))
        return;
    slot = parent.page->pid != getpid() ? shared_page_take_slot(&parent) : NULL;
    if (slot)
        follow(true); /* here, so that its very first events are recorded */
    if (!slot || thread_start(run_follower, NULL) != 0) {
        atomic_fetch_add(&parent.page->absent, 1);
        shared_page_close(&parent);
    }
}

bool process_is_a_worker(void)
{
    HOLD(&lock);
    return parent.page && !is_a_rank();
}

void sidetrace_link_processes(void)
{
    KEEP_ERRNO();
    HOLD(&lock);
    const char *choice = getenv("SIDETRACE_CHILDREN");
    if (has_family || (choice && strcmp(choice, "0") == 0))
        return;
    has_family = true;
    process_read_environment();
    struct process_identity process = process_identify();
    /* First, since its own children join through it. */
    bool has_shared_page = shared_page_create(
        &own_shared_page, process.rank_origin == RANK_NONE ? SIDETRACE_UNSET : process.rank);
    join_parent();
    char place[64];
    snprintf(place, sizeof place, "/proc/%d/fd/%d", getpid(), own_shared_page.file.fd);
    if (has_shared_page)
        setenv(SHARED_PAGE_VARIABLE, place, 1);
}

static void become_child(void)
{
    KEEP_ERRNO();
    lock_reset(&lock);
    if (own_shared_page.page) {
        shared_page_close(&parent);
        parent = own_shared_page;
        own_shared_page = (struct shared_page_handle){.file = NO_FD};
    }
    if (capture)
        replace_termination(drain_and_die, SIG_DFL);
    capture = NULL;
    has_family = false;
}

ON_FORK(FORK_CHILDREN, become_child)
