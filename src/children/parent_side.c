#include "children/parent_side.h"

#include <dirent.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"
#include "children/membership.h"
#include "model/report.h"
#include "runtime/role.h"
#include "timeline/reader.h"

#define START_TIMEOUT_NS SECOND
#define END_TIMEOUT_NS (5 * SECOND)
/* A child that dies notifies nobody. */
#define LOOK_EVERY_NS (20 * MILLISECOND)

struct children {
    const struct membership *self;
    bool has_tried;
    struct post *post; /* NULL if none could be had */
    uint64_t serial;
    uint64_t posts_made;       /* the page's count, with this one */
    int64_t follower_began_ns; /* as of the posting */
    unsigned missing;          /* processes that should have recorded, and did not */
    unsigned unsaved;
    char cause[256]; /* what the first journal that is not whole says */
    char directory[PATH_MAX];
};

typedef bool slot_test(const struct process_slot *slot, const struct children *children);

/* Of the living processes that work for this one. */
static unsigned count_workers(const struct children *children, slot_test *passes)
{
    const struct membership *self = children->self;
    struct shared_page *page = self->handle.page;
    unsigned count = 0;
    for (size_t index = 0; index < shared_page_slot_count(page); index++) {
        const struct process_slot *slot = &page->slots[index];
        count += slot != self->slot && atomic_load(&slot->id) != 0 && passes(slot, children) &&
                 shared_page_works_for(page, &slot->ancestry, self->id) &&
                 shared_page_slot_is_held(&self->handle, slot);
    }
    return count;
}

static bool is_awake(const struct process_slot *slot, const struct children *children)
{
    (void)children;
    return atomic_load(&slot->state) != SLOT_DORMANT;
}

static bool is_dormant(const struct process_slot *slot, const struct children *children)
{
    return !is_awake(slot, children);
}

static bool can_have_events(const struct process_slot *slot, const struct children *children)
{
    return is_awake(slot, children) && atomic_load(&slot->is_instrumented) &&
           !atomic_load(&slot->trains);
}

static bool owes_answer(const struct process_slot *slot, const struct children *children)
{
    return is_awake(slot, children) && atomic_load(&slot->posts_seen) < children->posts_made;
}

static bool owes_journal(const struct process_slot *slot, const struct children *children)
{
    return atomic_load(&slot->joined) == children->serial;
}

/* Returns how many still owe it at the deadline. */
static unsigned await_workers(const struct children *children, slot_test *owes, int64_t timeout_ns)
{
    struct eventcount *replied = &children->self->handle.page->replied;
    for (int64_t deadline_ns = monotonic_ns() + timeout_ns;;) {
        uint32_t seen = eventcount_read(replied);
        unsigned awaited = count_workers(children, owes);
        int64_t look_ns = monotonic_ns() + LOOK_EVERY_NS;
        if (awaited == 0 || monotonic_ns() >= deadline_ns)
            return awaited;
        eventcount_wait(replied, seen, MIN(deadline_ns, look_ns));
    }
}

bool children_exist(void)
{
    struct children children = {.self = membership_get()};
    return children.self && count_workers(&children, is_awake) > 0;
}

bool children_may_have_recorded(int64_t since_ns)
{
    struct children children = {.self = membership_get()};
    const struct process_slot *own = children.self ? children.self->slot : NULL;
    return own && (atomic_load(&own->recorder_began_ns) >= since_ns ||
                   count_workers(&children, can_have_events) > 0);
}

static struct post *take_post(const struct membership *self)
{
    struct shared_page *page = self->handle.page;
    for (struct post *post = page->posts; post < page->posts + PAGE_POSTS; post++)
        if (shared_page_claim(&self->handle, &post->owner, self->id))
            return post;
    return NULL;
}

static void post_request(struct children *children, struct drain *drain)
{
    const struct membership *self = children->self;
    struct shared_page *page = self->handle.page;
    if (self->slot &&
        path_format(children->directory, "%s.children", drain->destination.journal) == 0)
        children->post = take_post(self);
    struct post *post = children->post;
    if (!self->slot || !post) {
        children->missing = count_workers(children, is_awake);
        return;
    }
    children->serial = shared_page_new_id(page);
    atomic_store(&post->open, 0);
    atomic_store(&post->serial, children->serial);
    for (size_t which = 0; which < POST_COUNTS; which++)
        atomic_store(&post->counts[which], 0);
    atomic_store(&post->last_start_ns, 0);
    post->request = *drain->request;
    post->wants_version_1 = drain->wants_version_1;
    COPY_STRING(post->directory, children->directory);
    window_set_mirror(drain->window, &post->window);
    atomic_store(&post->open, children->serial);
    children->follower_began_ns = atomic_load(&self->slot->follower_began_ns);
    children->posts_made = atomic_fetch_add(&page->posts_made, 1) + 1;
    eventcount_notify(&page->posted);
    children->missing = await_workers(children, owes_answer, START_TIMEOUT_NS);
    if (drain->request->stacks)
        children->missing += count_workers(children, is_dormant);
}

static void close_post(const struct children *children)
{
    if (children->self && children->post && atomic_exchange(&children->post->open, 0) != 0)
        eventcount_notify(&children->self->handle.page->posted);
}

/* From when the start is near. What they record before the window opens is left out later. */
static void follow(void *state, struct drain *drain)
{
    struct children *children = state;
    const struct schedule *schedule = &drain->seen.schedule;
    if (schedule->is_due && !children->has_tried && (children->self = membership_get())) {
        children->has_tried = true;
        post_request(children, drain);
    }
    if (schedule->phase == WINDOW_CLOSED)
        close_post(children);
}

/* A worker's exit, or a signal that it has answered, ends its capture and loses nothing. */
static const char *loss_in(const struct sidetrace_report *report, bool were_all_in_time)
{
    for (size_t at = 0; at < report->source_count; at++) {
        const struct sidetrace_source_report *source = &report->sources[at];
        bool was_slow = strcmp(source->reason, SOURCE_LATE) == 0 ||
                        strcmp(source->reason, SOURCE_NOT_READY) == 0;
        if (source->status == SIDETRACE_STATUS_ERROR && !(was_slow && were_all_in_time))
            return source->message;
    }
    bool is_whole = !report->reason[0] || report_has_code_of(report, REASON_SOURCE_FAILED) ||
                    report_has_code_of(report, REASON_EXIT) ||
                    report_has_code_of(report, REASON_KILLED) ||
                    report_has_code_of(report, REASON_DROPPED);
    return is_whole ? NULL : report->message;
}

static void take_journal(struct children *children, const char *path, struct drain *drain)
{
    struct journal_writer *writer = &drain->journal;
    struct trace_info info;
    int err = journal_read_info(path, &info);
    /* Workers record from before the window, so a slow source may have lost nothing. */
    bool were_all_in_time =
        atomic_load(&children->post->last_start_ns) <= drain->seen.schedule.entered_ns[WINDOW_OPEN];
    const char *loss = err == 0          ? loss_in(&info.report, were_all_in_time)
                       : err == -ENODATA ? NULL
                                         : strerror(-err);
    if (loss && !children->cause[0])
        COPY_STRING(children->cause, loss);
    if (err)
        return;
    writer->dropped += info.report.dropped;
    if ((info.report.events > 0 || info.has_samples) && !journal_add_child(writer, path))
        writer->dropped += info.report.events;
}

static void take_journals(struct children *children, struct drain *drain)
{
    DIR *listing = opendir(children->directory);
    if (!listing && errno != ENOENT)
        COPY_STRING(children->cause, strerror(errno));
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        if (entry->d_name[0] == '.' ||
            path_format(path, "%s/%s", children->directory, entry->d_name) != 0)
            continue;
        if (!drain->is_cancelled)
            take_journal(children, path, drain);
        unlink(path);
    }
    if (listing) {
        closedir(listing);
        rmdir(children->directory);
    }
    unsigned joined = atomic_load(&children->post->counts[COUNT_JOINED]);
    unsigned saved = atomic_load(&children->post->counts[COUNT_SAVED]);
    children->unsaved = joined - MIN(saved, joined);
}

__attribute__((format(printf, 4, 5))) static void explain(struct sidetrace_source_report *result,
                                                          bool is_error, const char *reason,
                                                          const char *format, ...)
{
    if (result->reason[0])
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(result->message, sizeof result->message, format, args);
    va_end(args);
    COPY_STRING(result->reason, reason);
    result->status = is_error ? SIDETRACE_STATUS_ERROR : SIDETRACE_STATUS_OK;
}

static void judge(const struct children *children, const struct drain *drain,
                  struct sidetrace_source_report *result)
{
    const struct post *post = children->post;
    int64_t opened_ns = drain->seen.schedule.entered_ns[WINDOW_OPEN];
    unsigned missing = children->missing + (post ? atomic_load(&post->counts[COUNT_ABSENT]) : 0);
    if (missing > 0)
        explain(result, true, "incomplete",
                "%u child processes could not take part: each was stopped or exiting, had a "
                "capture of its own, had no thread or descriptor for this, or reached a limit.",
                missing);
    if (!post)
        return;
    if (children->unsaved > 0)
        explain(result, true, "incomplete",
                "%u child processes did not save their last events: each was killed, called "
                "_exit or exec, could not write its journal, or had a capture of its own.",
                children->unsaved);
    if (children->cause[0])
        explain(result, true, "incomplete", "In a child process: %s", children->cause);
    if (opened_ns != 0 &&
        MAX(atomic_load(&post->last_start_ns), children->follower_began_ns) > opened_ns)
        explain(result, true, "late",
                "A child process began to record after the window had opened. Ask earlier, or "
                "wait for the collect stage before starting it.");
    /* Beside a rank they are its peers. Below a launcher they are what was meant. */
    unsigned ranks = atomic_load(&post->counts[COUNT_RANKS]);
    if (ranks > 0)
        explain(result, !role_facts().trains, "ranks",
                "%u child processes are ranks, and each has captures of its own. 'sidetrace "
                "capture' takes them all.",
                ranks);
}

static void collect(void *state, struct drain *drain)
{
    struct children *children = state;
    struct post *post = children->post;
    close_post(children);
    if (post) {
        await_workers(children, owes_journal, END_TIMEOUT_NS);
        take_journals(children, drain);
    }
    struct sidetrace_source_report result = {CHILDREN_SOURCE, .status = SIDETRACE_STATUS_OK};
    judge(children, drain, &result);
    if (result.reason[0] || (post && atomic_load(&post->counts[COUNT_JOINED]) > 0))
        report_add_source(&drain->additions, &result);
    if (post) {
        atomic_store(&post->serial, 0);
        atomic_store(&post->owner, 0);
    }
}

const struct drain_hooks children_hooks = {.state_size = sizeof(struct children),
                                           .delays_start = children_exist,
                                           .follow = follow,
                                           .end = collect};
