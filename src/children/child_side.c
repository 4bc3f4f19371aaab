#include "children/child_side.h"

#include <inttypes.h>
#include <signal.h>

#include "base/files.h"
#include "capture/capture.h"
#include "capture/kind.h"
#include "children/membership.h"
#include "children/replies.h"
#include "request/fields.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/role.h"
#include "runtime/thread.h"

#define LOOK_EVERY_NS SECOND
#define SAVE_TIMEOUT_NS SECOND
enum { START_TIMEOUT_MS = 1000, END_TIMEOUT_MS = 5000 };

struct posted {
    struct post *post;
    uint64_t serial;
};

/* Guards `follower` until the thread runs; then it is the thread's. */
static struct lock lock = LOCK_INIT(LOCK_CHILD);
static struct follower {
    const struct membership *self;
    sidetrace_capture *capture;
    struct posted joined;
    uint64_t answered[PAGE_POSTS];    /* the serial of each post that it has dealt with */
    uint64_t replied[PAGE_INQUIRIES]; /* and of each inquiry */
} follower;

/* Sequentially consistent, and safe in a signal handler. */
static _Atomic bool is_awake;
static struct post *_Atomic unsaved_post; /* until this process is counted as saved in it */
static _Atomic uint64_t unsaved_serial;
static _Atomic bool has_saved_all;
static struct eventcount rounds_saved;
/* `join` stores the first and loads the second, and `watch_the_rest` does the reverse. */
static _Atomic int joins_under_way;
static _Atomic bool is_exiting;
static struct eventcount joins_ended;
static _Atomic uint64_t
    posts_missed; /* the page's `posts_made`, when it last counted itself absent */
static const struct membership *_Atomic missing_member; /* stored before the hook that reads it */

static sigset_t blocked_at_fork; /* fixed in the child */

static void count(struct posted posted, enum post_count which)
{
    if (atomic_load(&posted.post->serial) == posted.serial)
        atomic_fetch_add(&posted.post->counts[which], 1);
}

static void count_as_saved(void)
{
    struct post *post = atomic_exchange(&unsaved_post, NULL);
    if (post)
        count((struct posted){post, atomic_load(&unsaved_serial)}, COUNT_SAVED);
}

static void raise_to(_Atomic int64_t *time_ns, int64_t later_ns)
{
    for (int64_t known = 0; known < later_ns;)
        if (atomic_compare_exchange_strong(time_ns, &known, later_ns))
            return;
}

static void note_round(void *state, bool is_last)
{
    if (((struct posted *)state)->serial != atomic_load(&unsaved_serial))
        return;
    atomic_store(&has_saved_all, is_last);
    eventcount_notify(&rounds_saved);
}

/* Only the parent knows whether a gap reached into its window, or ended in its warm-up. */
static void note_gaps(void *state, struct drain *drain)
{
    const struct posted *posted = state;
    if (atomic_load(&posted->post->serial) == posted->serial)
        raise_to(&posted->post->last_start_ns,
                 drain->seen.opened_ticks != 0 ? drain->missing_until_ns
                                               : drain->seen.schedule.entered_ns[WINDOW_CLOSED]);
}

static void note_end(void *state, const struct drain *drain, const struct sidetrace_report *report)
{
    bool never_began =
        report->outcome == SIDETRACE_OUTCOME_REJECTED && report_has_code_of(report, REASON_EXIT);
    /* A journal that has failed cannot hold the report of its own failure. */
    if ((report->output[0] || never_began) && drain->journal.error == 0 &&
        ((struct posted *)state)->serial == atomic_load(&unsaved_serial))
        count_as_saved();
}

static const struct drain_hooks hooks = {
    .state_size = sizeof(struct posted), .saved = note_round, .end = note_gaps, .done = note_end};
static const struct capture_kind kinds[] = {
    {.is_unlogged = true, .hooks = {&hooks}},
    {.is_unlogged = true, .hooks = {&hooks}, .opens_at_once = true},
};

/* A pool ends its workers this way as soon as their results are in. */
static void save_and_die(int number)
{
    if (lock_is_held()) { /* the drain may need that lock */
        lock_defer_signal(number);
        return;
    }
    /* The first round to end may have begun before the signal. */
    uint32_t first = eventcount_read(&rounds_saved);
    int64_t deadline_ns = monotonic_ns() + SAVE_TIMEOUT_NS;
    bool is_saved = false;
    for (uint32_t seen = first; !(is_saved = seen - first >= 2 || atomic_load(&has_saved_all)) &&
                                eventcount_wait(&rounds_saved, seen, deadline_ns);)
        seen = eventcount_read(&rounds_saved);
    if (is_saved)
        count_as_saved();
    signal(number, SIG_DFL);
    raise(number);
}

static void replace_termination(void (*expected)(int), void (*wanted)(int))
{
    struct sigaction present;
    if (sigaction(SIGTERM, NULL, &present) != 0 || present.sa_handler != expected)
        return;
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = wanted}, &present);
    if (present.sa_handler != expected) /* the job has just set its own */
        sigaction(SIGTERM, &present, NULL);
}

/* Safe in a signal handler. */
static void count_missed_event(const struct membership *self)
{
    uint64_t posts_made = atomic_load(&self->handle.page->posts_made);
    if (atomic_exchange(&posts_missed, posts_made) != posts_made)
        shared_page_count_absent(self->handle.page, &self->ancestry);
}

static void note_missed_event(void)
{
    count_missed_event(atomic_load(&missing_member));
}

static void wake_for_event(void);

/* For a worker that can no longer record. Its events then make its ancestors' reports partial. */
static void report_later_events(const struct membership *self)
{
    atomic_store(&missing_member, self);
    window_replace_idle_hook(wake_for_event, SIDETRACE_ALL, note_missed_event);
}

/* A process that `is_new` has had no event yet, and cannot wait for its sources. */
static void submit(struct posted posted, bool is_new)
{
    struct post *post = posted.post;
    char output[PATH_MAX];
    struct sidetrace_request request = request_details_of(&post->request);
    request.output = output;
    int err = path_format(output, "%.*s/%" PRIx64 ".sidetrace", (int)sizeof post->directory - 1,
                          post->directory, follower.self->id);
    atomic_store(&follower.self->slot->joined, posted.serial);
    if (atomic_load(&post->open) != posted.serial) {
        if (!is_new) /* the window came and went while this thread did not run */
            count(posted, COUNT_ABSENT);
        return;
    }
    if (is_new && atomic_load(&post->window.has_closed))
        return; /* the sources that it has inherited may have been stopped */
    follower.joined = posted;
    atomic_store(&has_saved_all, false);
    replace_termination(SIG_DFL, save_and_die); /* from the count on, a death is a loss */
    count(posted, COUNT_JOINED);
    atomic_store(&unsaved_serial, posted.serial);
    atomic_store(&unsaved_post, post);
    struct capture_options options = {&kinds[is_new], &posted, .gate = &post->window.recorded,
                                      .wants_version_1 = post->wants_version_1};
    if (err || capture_submit(&request, options, &follower.capture, &(struct error){0}) != 0)
        replace_termination(save_and_die, SIG_DFL);
}

/* An exit between the count and the capture would find nothing to finish, and pass for a loss. So
 * either the exit waits until there is a capture, or the worker stays out. */
static void join(struct posted posted, bool is_new)
{
    atomic_store(&joins_under_way, 1);
    if (!atomic_load(&is_exiting))
        submit(posted, is_new);
    atomic_store(&joins_under_way, 0);
    eventcount_notify(&joins_ended);
    if (!is_new && follower.capture &&
        sidetrace_capture_wait(follower.capture, SIDETRACE_STAGE_COLLECT, START_TIMEOUT_MS) !=
            -ECANCELED)
        raise_to(&posted.post->last_start_ns, monotonic_ns());
}

/* A process has one window at a time, so its next post shows that the last is over. */
static bool has_later_post(const struct shared_page *page, struct posted joined)
{
    uint64_t owner = atomic_load(&joined.post->owner);
    for (size_t at = 0; at < PAGE_POSTS; at++)
        if (atomic_load(&page->posts[at].open) > joined.serial &&
            atomic_load(&page->posts[at].owner) == owner)
            return true;
    return false;
}

static void leave_if_over(void)
{
    const struct page_handle *handle = &follower.self->handle;
    const struct post *post = follower.joined.post;
    const struct process_slot *owner =
        shared_page_find_slot(handle->page, atomic_load(&post->owner));
    /* Without the descriptor it cannot tell whether the owner lives. */
    bool is_orphan =
        !owner || (own_fd_is_intact(handle->file) && !shared_page_slot_is_held(handle, owner));
    if (atomic_load(&post->open) == follower.joined.serial && !is_orphan &&
        !has_later_post(handle->page, follower.joined))
        return;
    sidetrace_capture_stop(follower.capture);
    sidetrace_capture_wait(follower.capture, SIDETRACE_STAGE_DONE, END_TIMEOUT_MS);
    sidetrace_capture_release(follower.capture);
    follower.capture = NULL;
    replace_termination(save_and_die, SIG_DFL);
}

static void follow(bool is_new)
{
    const struct membership *self = follower.self;
    struct shared_page *page = self->handle.page;
    uint64_t posts_made = atomic_load(&page->posts_made);
    bool is_rank = role_of(role_facts()) == PROCESS_RANK;
    if (follower.capture)
        leave_if_over();
    /* One that becomes a rank stays in the capture that it has joined, and so do its children. */
    atomic_store(&self->slot->state, is_rank && !follower.capture ? SLOT_RANK : SLOT_WORKER);
    /* A job that closes the descriptor loses its slot's lock, and then nobody waits for it. */
    bool is_lost = !is_rank && !own_fd_is_intact(self->handle.file);
    if (is_lost)
        report_later_events(self);
    for (size_t at = 0; at < PAGE_POSTS; at++) {
        struct posted posted = {&page->posts[at], atomic_load(&page->posts[at].open)};
        if (posted.serial == 0 || posted.serial == follower.answered[at] ||
            !shared_page_works_for(page, &self->ancestry, atomic_load(&posted.post->owner)))
            continue;
        if (follower.capture) /* the post may be newer than the look above */
            leave_if_over();
        follower.answered[at] = posted.serial;
        if (is_lost)
            count_missed_event(self);
        else if (is_rank || follower.capture)
            count(posted, is_rank ? COUNT_RANKS : COUNT_ABSENT);
        else
            join(posted, is_new);
    }
    if (!follower.capture)
        atomic_store(&self->slot->joined, 0);
    atomic_store(&self->slot->posts_seen, posts_made);
    eventcount_notify(&page->replied);
}

static void *run_follower(void *unused)
{
    thread_become_background("sidetrace-child");
    for (struct eventcount *posted = &follower.self->handle.page->posted;;) {
        uint32_t seen = eventcount_read(posted);
        follow(false);
        replies_give(follower.self, follower.replied);
        /* A process above that dies notifies nobody. */
        bool must_look = replies_keep_samples(follower.self) || follower.capture;
        eventcount_wait(posted, seen, must_look ? monotonic_ns() + LOOK_EVERY_NS : NEVER);
    }
    return unused;
}

static void tell_ancestors(const struct membership *self)
{
    bool is_instrumented = role_is_instrumented();
    if (self->slot)
        atomic_store(&self->slot->is_instrumented, is_instrumented);
    for (size_t at = 0; at < self->ancestry.count; at++) {
        uint64_t id = self->ancestry.ids[at];
        struct process_slot *above = shared_page_find_slot(self->handle.page, id);
        if (!above || !shared_page_works_for(self->handle.page, &self->ancestry, id))
            continue;
        raise_to(&above->follower_began_ns, monotonic_ns());
        if (is_instrumented && !role_facts().trains)
            raise_to(&above->recorder_began_ns, monotonic_ns());
    }
}

/* A signal is blocked while its handler runs, unless that has SA_NODEFER. */
static bool may_be_in_signal_handler(void)
{
    sigset_t blocked;
    struct sigaction action;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number < NSIG; number++)
        if (sigismember(&blocked, number) == 1 && sigismember(&blocked_at_fork, number) == 0 &&
            sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN)
            return true;
    return lock_is_held();
}

/* Waking allocates, and a handler may have interrupted malloc. */
static void wake_for_event(void)
{
    KEEP_ERRNO();
    if (atomic_load(&is_exiting) || may_be_in_signal_handler())
        count_missed_event(membership_of_forked_child());
    else
        child_wake();
}

void child_wake(void)
{
    if (atomic_load(&is_awake))
        return;
    const struct membership *self = membership_get();
    if (!self || self->ancestry.count == 0)
        return;
    HOLD(&lock);
    if (atomic_load(&is_awake))
        return;
    tell_ancestors(self);
    follower.self = self;
    if (self->slot) {
        role_mirror_training(&self->slot->trains);
        follow(true); /* here, so that its very first events are recorded */
    }
    bool has_joined = follower.capture != NULL;
    if (!self->slot || thread_start(run_follower, NULL) != 0) {
        count_missed_event(self);
        report_later_events(self);
    }
    atomic_store(&is_awake, true);
    /* watch_the_rest stores the one and loads the other, so it may have found this asleep. */
    if (atomic_load(&is_exiting) && role_of(role_facts()) != PROCESS_RANK) {
        if (!has_joined)
            count_missed_event(self);
        report_later_events(self);
    }
    window_replace_idle_hook(wake_for_event, 0, NULL);
}

void sidetrace_link_processes(void)
{
    KEEP_ERRNO();
    process_read_environment();
    membership_establish();
    role_join(BOND_LINKED);
    child_wake();
}

/* Python's calls are no events until a capture has hooked them, so they cannot wake it. */
static bool is_asked_for_calls(const struct membership *self)
{
    struct shared_page *page = self->handle.page;
    for (const struct post *post = page->posts; post < page->posts + PAGE_POSTS; post++)
        if (atomic_load(&post->open) != 0 && post->request.stacks &&
            shared_page_works_for(page, &self->ancestry, atomic_load(&post->owner)))
            return true;
    return false;
}

void sidetrace_private_link_dormant(void)
{
    KEEP_ERRNO();
    membership_establish();
    const struct membership *self = membership_get();
    if (self && is_asked_for_calls(self))
        child_wake();
}

void sidetrace_private_note_instrumented(void)
{
    KEEP_ERRNO();
    role_note_instrumented();
    if (atomic_load(&is_awake))
        tell_ancestors(membership_get());
}

static void become_child(void)
{
    lock_reset(&lock);
    replace_termination(save_and_die, SIG_DFL);
    follower = (struct follower){0};
    atomic_store(&is_awake, false);
    atomic_store(&is_exiting, false);
    atomic_store(&joins_under_way, 0);
    atomic_store(&unsaved_post, NULL);
    atomic_store(&posts_missed, 0);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked_at_fork);
    if (membership_become_child())
        window_replace_idle_hook(NULL, SIDETRACE_ALL, wake_for_event);
}

/* Threads and later exit handlers may go on after the worker's capture has ended. */
static void watch_the_rest(void)
{
    atomic_store(&is_exiting, true);
    eventcount_await_zero(&joins_ended, &joins_under_way, monotonic_ns() + SAVE_TIMEOUT_NS);
    if (!atomic_load(&is_awake) || role_of(role_facts()) == PROCESS_RANK)
        return;
    const struct membership *self = membership_get();
    report_later_events(self);
    /* Nobody waits for a worker without its descriptor, so it may end before it sees a post. */
    struct shared_page *page = self->handle.page;
    if (self->slot && !own_fd_is_intact(self->handle.file) &&
        atomic_load(&self->slot->posts_seen) < atomic_load(&page->posts_made))
        shared_page_count_absent(page, &self->ancestry);
}

ON_FORK(FORK_CHILDREN, become_child)
ON_EXIT(EXIT_CHILDREN, watch_the_rest)
