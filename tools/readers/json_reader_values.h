/* JSON values as the arguments of an event. */
#pragma once

#include "base/json_pull.h"
#include "model/trace.h"

enum { MAX_JSON_ARGS = 65536 };

/* A zeroed list is empty. */
struct arg_list {
    ARRAY(struct trace_arg) args;
    struct buffer strings; /* each key, then its value's string if it has one */
};

/* Reads the next value as an argument. An array, an object or null stays JSON, in ASCII and spaced
 * in one way whatever the file's layout. */
void arg_list_read(struct arg_list *list, struct text key, struct json *json);
/* False without memory. */
bool arg_list_copy(struct arg_list *list, const struct trace_arg *args, size_t count);
/* Gives the arguments to the event. They last until the list changes. */
void arg_list_lend(struct arg_list *list, struct trace_event *event);
/* Copies them to room for as many arguments, and for `strings.length` bytes. */
void arg_list_export(const struct arg_list *list, struct trace_arg *args, char *strings);
void arg_list_free(struct arg_list *list);

static inline void arg_list_clear(struct arg_list *list)
{
    list->args.count = list->strings.length = 0;
}

/* Appends the next value as such JSON. False if `out` passed JSON_MAX_STRING, and so lacks some. */
bool json_copy_value(struct json *json, struct buffer *out);
