#include "flight/snapshot_hang.h"

#include <inttypes.h>

#include "children/worker_dumps.h"
#include "flight/segments.h"
#include "model/thread_line.h"
#include "stacks/own_dump.h"

/* Of each kind, so that all kinds fit in a report's message. */
enum { MAX_SENTENCES = 2 };

/* One thing to say, and of whom. */
struct remark {
    int64_t first_id;
    size_t count;
    struct buffer text;
};

struct remarks {
    struct remark items[MAX_SENTENCES];
};

/* Takes the text. */
static void note(struct remarks *remarks, int64_t id, struct buffer text)
{
    for (struct remark *remark = remarks->items; remark < remarks->items + MAX_SENTENCES;
         remark++) {
        if (remark->count == 0) {
            *remark = (struct remark){id, 1, text};
            return;
        }
        if (text_equals(buffer_text(&remark->text), buffer_text(&text))) {
            remark->count++;
            break;
        }
    }
    buffer_free(&text);
}

static bool note_if_in_users_code(struct remarks *remarks, int64_t id,
                                  const struct dumped_thread *thread)
{
    struct buffer text = {0};
    if (!thread_line_of(thread).users)
        return false;
    thread_line_add_text(&text, thread);
    note(remarks, id, text);
    return true;
}

static void add_sentences(struct buffer *out, const char *subject, struct remarks *remarks)
{
    for (struct remark *remark = remarks->items;
         remark < remarks->items + MAX_SENTENCES && remark->count > 0; remark++) {
        buffer_printf(out, " %s %" PRId64, subject, remark->first_id);
        if (remark->count > 1)
            buffer_printf(out, " and %zu more", remark->count - 1);
        buffer_add_string(out, remark->count > 1 ? " are " : " is ");
        buffer_add(out, remark->text.bytes, remark->text.length);
        buffer_add_byte(out, '.');
        buffer_free(&remark->text);
    }
}

static void note_worker(struct remarks *remarks, const struct dumped_process *worker)
{
    if (worker->problem == DUMP_UNANSWERED || worker->problem == DUMP_EXITED) {
        struct buffer text = {0};
        buffer_printf(&text, "out of reach: %s", worker->message);
        note(remarks, worker->pid, text);
    }
    for (size_t at = 0; at < worker->threads.count; at++)
        if (note_if_in_users_code(remarks, worker->pid, &worker->threads.items[at]))
            return;
}

static void add_lines(struct buffer *out, const struct stack_dump *dump)
{
    const struct dumped_process *rank = dump->processes.items;
    const struct dumped_thread *leader = leading_thread(rank);
    struct remarks workers = {0};
    struct remarks others = {0};
    if (leader) {
        buffer_printf(out, " Thread %" PRId64 " is ", leader->tid);
        thread_line_add_text(out, leader);
        buffer_add_byte(out, '.');
    }
    for (size_t at = 1; at < dump->processes.count; at++)
        note_worker(&workers, &dump->processes.items[at]);
    add_sentences(out, "Worker", &workers);
    for (int holds_gil = 1; holds_gil >= 0; holds_gil--) {
        for (size_t at = 0; at < rank->threads.count; at++) {
            const struct dumped_thread *thread = &rank->threads.items[at];
            if (thread != leader && thread->holds_gil == holds_gil)
                note_if_in_users_code(&others, thread->tid, thread);
        }
    }
    add_sentences(out, "Thread", &others);
}

static void add_spans(struct buffer *out)
{
    struct thread_places places;
    if (!segments_find_places(&places))
        return;
    for (size_t at = 0; at < places.count && (at == 0 || places.items[at].inside[0]); at++) {
        buffer_printf(out, " Thread %" PRId64 " is ", places.items[at].tid);
        place_add_text(out, &places.items[at]);
        buffer_add_byte(out, '.');
    }
}

void explain_hang(struct buffer *out, const char *workers_prefix)
{
    struct stack_dump dump = {0};
    stack_dump_add_self(&dump);
    if (workers_prefix)
        stack_dump_add_workers(&dump, workers_prefix);
    if (!dump.failed)
        add_lines(out, &dump);
    stack_dump_free(&dump);
    add_spans(out);
}
