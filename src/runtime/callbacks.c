#include "runtime/callbacks.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/escape.h"
#include "base/eventcount.h"
#include "base/files.h"
#include "runtime/hooks.h"
#include "runtime/lock.h"
#include "runtime/thread.h"

#define EXIT_TIMEOUT_NS (2 * SECOND)
enum { MAX_QUEUED = 1024, LONGEST_LINE = 6000 };

struct notice {
    struct notice *next;
    bool is_stage;
    int kind;                              /* the stage entered, or the log level */
    _Alignas(max_align_t) char contents[]; /* a report, or a line */
};

struct callbacks {
    sidetrace_stage_callback *on_stage;
    void *stage_context;
    sidetrace_log_callback *on_log;
    void *log_context;
};

/* Guards `callbacks` and `queue`. No callback runs and no other lock is taken under it. */
static struct lock lock = LOCK_INIT(LOCK_LEAF);
static struct callbacks callbacks;
static struct queue {
    struct notice *first;
    struct notice *last;
    int64_t added;
    int64_t delivered;
    int64_t lost;
} queue;

static _Atomic bool has_thread; /* orders nothing */

static struct eventcount changed;
static _Thread_local bool is_notifier;

static void deliver_line(const struct callbacks *to, enum sidetrace_log_level level,
                         const char *line)
{
    if (to->on_log) {
        to->on_log(to->log_context, level, line);
    } else if (level != SIDETRACE_LOG_INFO) {
        struct buffer out = {0};
        buffer_add_string(&out, "sidetrace: ");
        terminal_add_text(&out, text_of(line));
        buffer_add_byte(&out, '\n');
        write_all(STDERR_FILENO, out.bytes, out.length);
        buffer_free(&out);
    }
}

static bool deliver_next(void)
{
    lock_take(&lock);
    struct notice *notice = queue.first;
    struct callbacks to = callbacks;
    int64_t lost = notice && !notice->next ? queue.lost : 0;
    queue.first = notice ? notice->next : NULL;
    queue.lost -= lost;
    lock_give(&lock);
    if (!notice)
        return false;
    if (!notice->is_stage)
        deliver_line(&to, (enum sidetrace_log_level)notice->kind, notice->contents);
    else if (to.on_stage)
        to.on_stage(to.stage_context, (enum sidetrace_stage)notice->kind,
                    (const struct sidetrace_report *)notice->contents);
    free(notice);
    if (lost > 0) {
        char line[128];
        snprintf(
            line, sizeof line,
            "%" PRId64
            " stage changes or log lines were dropped: a callback is too slow, or memory ran out",
            lost);
        deliver_line(&to, SIDETRACE_LOG_WARNING, line);
    }
    lock_take(&lock);
    queue.delivered++;
    lock_give(&lock);
    eventcount_notify(&changed);
    return true;
}

static void *run_notifier(void *unused)
{
    thread_become_background("sidetrace-note");
    is_notifier = true;
    for (;;) {
        uint32_t count = eventcount_read(&changed);
        if (!deliver_next())
            eventcount_wait(&changed, count, NEVER);
    }
    return unused;
}

/* If this fails, notices stay queued for the next try. */
static void ensure_thread(void)
{
    if (!atomic_exchange(&has_thread, true) && thread_start(run_notifier, NULL) != 0)
        atomic_store(&has_thread, false);
}

static void add(bool is_stage, int kind, const void *contents, size_t size)
{
    HOLD(&lock);
    if (is_stage ? !callbacks.on_stage : kind == SIDETRACE_LOG_INFO && !callbacks.on_log)
        return;
    struct notice *notice =
        queue.added - queue.delivered < MAX_QUEUED ? malloc(sizeof *notice + size) : NULL;
    if (!notice) {
        queue.lost++;
        return;
    }
    *notice = (struct notice){.is_stage = is_stage, .kind = kind};
    memcpy(notice->contents, contents, size);
    *(queue.first ? &queue.last->next : &queue.first) = notice;
    queue.last = notice;
    queue.added++;
    lock_defer_call(ensure_thread);
    eventcount_notify(&changed);
}

void notify_stage(enum sidetrace_stage entered, const struct sidetrace_report *report)
{
    add(true, (int)entered, report, sizeof *report);
}

void notify_log(enum sidetrace_log_level level, const char *format, ...)
{
    char line[LONGEST_LINE];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    add(false, (int)level, line, strlen(line) + 1);
}

bool notify_has_log_callback(void)
{
    HOLD(&lock);
    return callbacks.on_log != NULL;
}

void notify_flush(int64_t deadline_ns)
{
    int64_t target = -1;
    for (bool is_waiting = !is_notifier; is_waiting;) {
        uint32_t count = eventcount_read(&changed);
        lock_take(&lock);
        target = target < 0 ? queue.added : target;
        is_waiting = queue.delivered < target;
        lock_give(&lock);
        if (is_waiting)
            ensure_thread();
        is_waiting =
            is_waiting && atomic_load(&has_thread) && eventcount_wait(&changed, count, deadline_ns);
    }
}

void sidetrace_on_stage(sidetrace_stage_callback *callback, void *context)
{
    HOLD(&lock);
    callbacks.on_stage = callback;
    callbacks.stage_context = context;
    if (callback)
        lock_defer_call(ensure_thread);
}

void sidetrace_on_log(sidetrace_log_callback *callback, void *context)
{
    HOLD(&lock);
    callbacks.on_log = callback;
    callbacks.log_context = context;
    if (callback)
        lock_defer_call(ensure_thread);
}

static void forget_parent(void)
{
    lock_reset(&lock);
    queue = (struct queue){0};
    atomic_store(&has_thread, false);
}

/* Exit comes here several times, and waits once for a callback that is stuck. */
static void flush_at_exit(void)
{
    static _Atomic bool is_stuck; /* orders nothing */
    int64_t deadline_ns = monotonic_ns() + EXIT_TIMEOUT_NS;
    if (!atomic_load(&is_stuck))
        notify_flush(deadline_ns);
    if (monotonic_ns() >= deadline_ns)
        atomic_store(&is_stuck, true);
}

ON_EXIT(EXIT_CAPTURES_LOG, flush_at_exit)
ON_EXIT(EXIT_LOG, flush_at_exit)
ON_FORK(FORK_CALLBACKS, forget_parent)
