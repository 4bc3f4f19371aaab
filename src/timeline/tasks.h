/* A row for each asyncio task of a thread, on which the task's spans nest. */
#pragma once

#include "base/string_table.h"
#include "journal/decoder.h"
#include "timeline/emitter.h"

struct task_row;

/* Zeroed, it is empty. */
struct tasks {
    ARRAY(struct task_row) rows;
    struct string_table identities; /* each a task's id and name */
    struct buffer identity;         /* room to put one together */
    struct map positions; /* from the address of an identity to its row's position plus one */
    size_t first_idle;    /* among the shared rows; a position plus one */
};

/* Gives the position plus one of the row that takes the span, or 0 if none does. */
size_t tasks_begin(struct tasks *tasks, struct emitter *emitter, const char *thread_title,
                   const struct journal_record *begin, uint64_t index, int64_t time_ns);
/* Sends the span on that row. False if it has outlived the span around it, and is not sent. */
bool tasks_end(struct tasks *tasks, struct emitter *emitter, size_t position, uint64_t index,
               struct trace_event *span);
void tasks_free(struct tasks *tasks);
