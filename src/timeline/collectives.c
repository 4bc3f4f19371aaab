#include "timeline/collectives.h"

#include <stdlib.h>

#include "record/record.h"

enum { RING_SIZE = 1 << 15 };

static const char *const keys[COLLECTIVE_MAX_ARGS] = {"Collective name",
                                                      "In msg nelems",
                                                      "Out msg nelems",
                                                      "Group size",
                                                      "dtype",
                                                      "In split size",
                                                      "Out split size",
                                                      "Process Group Name",
                                                      "Process Group Description",
                                                      "Process Group Ranks",
                                                      "Input Tensors start",
                                                      "Output Tensors start",
                                                      "Src Rank",
                                                      "Dst Rank",
                                                      "Seq",
                                                      "Comms Id"};

struct collective {
    size_t count;
    struct trace_arg args[]; /* and then their strings */
};

/* NULL without memory. */
static struct collective *copy_of(const struct trace_arg *args, size_t count)
{
    const struct trace_arg *found[COLLECTIVE_MAX_ARGS];
    size_t found_count = 0;
    size_t size = sizeof(struct collective);
    for (const char *const *key = keys; key < keys + COUNT_OF(keys); key++) {
        const struct trace_arg *arg = args;
        while (arg < args + count && !text_is(arg->key, *key))
            arg++;
        if (arg == args + count)
            continue;
        found[found_count++] = arg;
        size += sizeof *arg + (arg_is_text(arg->type) ? arg->text.length : 0);
    }
    struct collective *copy = malloc(size);
    if (!copy)
        return NULL;
    char *room = (char *)(copy->args + found_count);
    for (copy->count = 0; copy->count < found_count; copy->count++) {
        struct trace_arg *arg = &copy->args[copy->count];
        *arg = *found[copy->count];
        if (arg_is_text(arg->type)) {
            arg->text.bytes = memcpy(room, arg->text.bytes, arg->text.length);
            room += arg->text.length;
        }
    }
    return copy;
}

uint32_t collectives_add(struct collectives *collectives, const struct trace_arg *args,
                         size_t count)
{
    if (!collectives->recent)
        collectives->recent = (struct collective **)calloc(RING_SIZE, sizeof(struct collective *));
    struct collective *copy = collectives->recent ? copy_of(args, count) : NULL;
    if (!copy)
        return 0;
    struct collective **place = &collectives->recent[++collectives->count % RING_SIZE];
    free(*place);
    *place = copy;
    return collectives->count;
}

size_t collectives_get(const struct collectives *collectives, uint32_t number,
                       struct trace_arg args[COLLECTIVE_MAX_ARGS])
{
    if (number == 0 || collectives->count - number >= RING_SIZE)
        return 0;
    const struct collective *collective = collectives->recent[number % RING_SIZE];
    memcpy(args, collective->args, collective->count * sizeof *args);
    return collective->count;
}

void collectives_free(struct collectives *collectives)
{
    for (size_t at = 0; collectives->recent && at < RING_SIZE; at++)
        free(collectives->recent[at]);
    free((void *)collectives->recent);
}
