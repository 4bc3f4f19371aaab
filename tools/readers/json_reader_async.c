#include "readers/json_reader_async.h"

#include <stdlib.h>

/* Above the numbers of rows that are named by words, and within a viewer's 31 bits. */
#define FIRST_ASYNC_ROW (INT64_C(3) << 29)
enum { MAX_ROW_TRIES = 64 };

/* Spans with one id nest, whatever their names, and an end need not repeat the name. */
static uint64_t key_of(const struct json_entry *entry)
{
    uint64_t key = hash_add(hash_text(entry->event.category), entry->flow_id);
    return hash_add(key, entry->has_local_id ? entry->event.pid : -1);
}

static size_t find_free_row(struct json_async *async, const struct trace_event *event)
{
    size_t count = async->rows.count;
    for (size_t tries = 0; tries < MIN(count, MAX_ROW_TRIES); tries++) {
        size_t at = count <= MAX_ROW_TRIES ? tries : async->next++ % count;
        const struct async_row *row = &async->rows.items[at];
        if (row->pid == event->pid && row->open == 0 && row->free_from_ns <= event->start_ns)
            return at + 1;
    }
    return ARRAY_PUSH(&async->rows) ? async->rows.count : 0;
}

int json_async_begin(struct json_async *async, struct json_entry *entry)
{
    struct trace_event *event = &entry->event;
    uint64_t key = key_of(entry);
    size_t position = map_get(&async->positions, key);
    position = position != 0 ? position : find_free_row(async, event);
    if (position == 0 || !map_put(&async->positions, key, position))
        return -ENOMEM;
    struct async_row *row = &async->rows.items[position - 1];
    if (row->open++ == 0) {
        row->pid = event->pid;
    }
    event->pid = row->pid;
    event->tid = FIRST_ASYNC_ROW + (int64_t)position;
    return 0;
}

bool json_async_end(struct json_async *async, struct json_entry *entry)
{
    struct trace_event *event = &entry->event;
    size_t position = map_get(&async->positions, key_of(entry));
    struct async_row *row = position != 0 ? &async->rows.items[position - 1] : NULL;
    if (!row || row->open == 0)
        return false;
    if (--row->open == 0) {
        row->free_from_ns = event->start_ns;
        map_remove(&async->positions, key_of(entry));
    }
    event->pid = row->pid;
    event->tid = FIRST_ASYNC_ROW + (int64_t)position;
    return true;
}

void json_async_free(struct json_async *async)
{
    free(async->rows.items);
    map_free(&async->positions);
}
