/* Calls summed up in groups, and the choice and order of those to show. */
#pragma once

#include "analysis/call.h"
#include "analysis/kernel_names.h"

struct operator_total {
    enum call_kind kind;
    const struct text *name;
    const struct text *shapes;
    const struct text *stack;  /* as call_add_stack gives it */
    const struct text *module; /* of an HLO operation; else NULL */
    int64_t calls;
    int64_t flops;
    int64_t first_ns;
    bool is_top_level;          /* its first call was; known only from the tree */
    enum work_class work_class; /* of a kernel */
    int64_t launch_delay_ns;    /* likewise */
    struct cost total;
    struct cost self;
};

/* A zeroed list is empty. */
struct total_list {
    struct operator_total *items;
    size_t count;
    size_t capacity;
    struct map positions; /* from a hash of what makes a group to a position plus one */
};

enum total_order { BY_SELF_TIME, BY_TOTAL_TIME, BY_CALLS, BY_MEAN_TIME, BY_NAME };

/* The call's group, which is new and zero if it had none. NULL without memory. */
struct operator_total *totals_group(struct total_list *list, const struct call *call,
                                    const struct text *stack);
/* Adds the groups of another trace, with their names in `strings`. 0 or -ENOMEM. */
int totals_absorb(struct total_list *list, struct string_table *strings,
                  const struct total_list *more);
/* Largest first, and equals by name. No group may be looked up after either of these. */
void totals_sort(struct total_list *list, enum total_order order);
void totals_keep(struct total_list *list, bool (*is_wanted)(const void *context, struct text name),
                 const void *context);
void totals_free(struct total_list *list);
int compare_texts(const struct text *one, const struct text *other);

/* An operator's category, or a kernel's class. */
static inline const char *total_category(const struct operator_total *total)
{
    return total->kind == CALL_DEVICE_WORK ? work_class_name(total->work_class)
                                           : call_kind_name(total->kind);
}

static inline int64_t total_mean_ns(const struct operator_total *total)
{
    return total->total.time_ns / MAX(total->calls, 1);
}
