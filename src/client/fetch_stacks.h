/* Asks ranks for the stacks of their threads and of their workers'. */
#pragma once

#include "client/discovery.h"
#include "model/stack_dump.h"

struct rank_stacks {
    const struct found_process *rank;
    struct stack_dump dump; /* the rank first */
    struct error error;     /* why it is empty */
};

/* One for each in the list, or NULL without memory. A connection that fails is closed. */
struct rank_stacks *fetch_stacks(process_list *ranks);
void rank_stacks_free(struct rank_stacks *stacks, size_t count);
