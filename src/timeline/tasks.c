#include "timeline/tasks.h"

#include <stdio.h>
#include <stdlib.h>

/* A server makes a task for each request. Those past this many take turns on shared rows. */
enum { MAX_OWN_ROWS = 256 };
enum { MAX_STALE_IDENTITIES = 4096 };

struct task_span {
    uint64_t index;
    int64_t children_ns;
};

struct task_row {
    const struct text *task; /* in `identities`; NULL while the row is idle */
    int64_t tid;
    int64_t last_ns;
    size_t next_idle;
    ARRAY(struct task_span) stack;
};

static bool is_named(const struct trace_arg *arg, const char *key, enum sidetrace_arg_type type)
{
    return arg->type == type && arg->key.length == strlen(key) && text_starts(arg->key, key);
}

static size_t add_row(struct tasks *tasks, struct emitter *emitter, const char *thread_title,
                      struct text name)
{
    struct task_row *row = ARRAY_PUSH(&tasks->rows);
    if (!row)
        return 0;
    if (tasks->rows.count > MAX_OWN_ROWS)
        name = TEXT("tasks");
    char title[192];
    snprintf(title, sizeof title, "%s %.*s", thread_title, (int)MIN(name.length, 80), name.bytes);
    *row = (struct task_row){.tid = emitter_add_row(emitter, text_of(title))};
    return tasks->rows.count;
}

/* Keeps only the identities that rows have, so that memory does not grow with each request. */
static bool forget_ended_tasks(struct tasks *tasks)
{
    struct string_table before = tasks->identities;
    tasks->identities = (struct string_table){0};
    map_free(&tasks->positions);
    bool has_memory = true;
    for (size_t at = 0; at < tasks->rows.count; at++) {
        struct task_row *row = &tasks->rows.items[at];
        if (!row->task)
            continue;
        row->task = string_table_intern(&tasks->identities, *row->task);
        has_memory &= row->task && map_put(&tasks->positions, (uintptr_t)row->task, at + 1);
    }
    string_table_free(&before);
    return has_memory;
}

/* Names can repeat, and so can the ids of tasks that follow each other. NULL without memory. */
static const struct text *identify(struct tasks *tasks, int64_t id, struct text name)
{
    if (tasks->identities.entries.count >= 2 * tasks->rows.count + MAX_STALE_IDENTITIES &&
        !forget_ended_tasks(tasks))
        return NULL;
    tasks->identity.length = 0;
    buffer_add(&tasks->identity, &id, sizeof id);
    buffer_add(&tasks->identity, name.bytes, name.length);
    return tasks->identity.failed
               ? NULL
               : string_table_intern(&tasks->identities, buffer_text(&tasks->identity));
}

/* 0 without memory. */
static size_t row_of(struct tasks *tasks, struct emitter *emitter, const char *thread_title,
                     int64_t id, struct text name)
{
    const struct text *task = identify(tasks, id, name);
    if (!task)
        return 0;
    size_t position = map_get(&tasks->positions, (uintptr_t)task);
    if (position != 0)
        return position;
    position = tasks->first_idle ? tasks->first_idle : add_row(tasks, emitter, thread_title, name);
    if (position == 0 || !map_put(&tasks->positions, (uintptr_t)task, position))
        return 0;
    tasks->first_idle = tasks->rows.items[position - 1].next_idle;
    tasks->rows.items[position - 1].task = task;
    return position;
}

size_t tasks_begin(struct tasks *tasks, struct emitter *emitter, const char *thread_title,
                   const struct journal_record *begin, uint64_t index, int64_t time_ns)
{
    if (begin->arg_count < 2)
        return 0;
    const struct trace_arg *name = &begin->args[begin->arg_count - 2];
    const struct trace_arg *id = name + 1;
    if (!is_named(id, TASK_ID_KEY, SIDETRACE_ARG_INT) ||
        !is_named(name, TASK_NAME_KEY, SIDETRACE_ARG_TEXT))
        return 0;
    size_t position = row_of(tasks, emitter, thread_title, id->integer, name->text);
    struct task_row *row = position != 0 ? &tasks->rows.items[position - 1] : NULL;
    if (row && time_ns < row->last_ns + TIME_GAP_NS)
        return 0; /* another thread's end was read early */
    struct task_span *span = row ? ARRAY_PUSH(&row->stack) : NULL;
    if (!span) {
        emitter_fail(emitter, -ENOMEM);
        return 0;
    }
    *span = (struct task_span){.index = index};
    row->last_ns = time_ns;
    return position;
}

bool tasks_end(struct tasks *tasks, struct emitter *emitter, size_t position, uint64_t index,
               struct trace_event *span)
{
    struct task_row *row = &tasks->rows.items[position - 1];
    size_t depth = row->stack.count;
    while (depth > 0 && row->stack.items[depth - 1].index > index)
        depth--;
    if (depth == 0 || row->stack.items[depth - 1].index != index)
        return false;
    depth--;
    row->last_ns = MAX(span->start_ns + span->duration_ns, row->last_ns + TIME_GAP_NS);
    span->duration_ns = row->last_ns - span->start_ns;
    span->self_ns = span->duration_ns;
    for (size_t at = depth; at < row->stack.count; at++)
        span->self_ns -= row->stack.items[at].children_ns;
    row->stack.count = depth;
    if (depth > 0) {
        row->stack.items[depth - 1].children_ns += span->duration_ns;
    } else if (position > MAX_OWN_ROWS) {
        map_remove(&tasks->positions, (uintptr_t)row->task);
        row->task = NULL;
        row->next_idle = tasks->first_idle;
        tasks->first_idle = position;
    }
    span->tid = row->tid;
    emitter_send(emitter, span);
    return true;
}

void tasks_free(struct tasks *tasks)
{
    for (size_t at = 0; at < tasks->rows.count; at++)
        free(tasks->rows.items[at].stack.items);
    free(tasks->rows.items);
    string_table_free(&tasks->identities);
    buffer_free(&tasks->identity);
    map_free(&tasks->positions);
}
