/* Keeps what PyTorch says of a collective, until the kernels that it launched have been read. */
#pragma once

#include "model/trace.h"

#define COLLECTIVE_OPERATOR "record_param_comms"
enum { COLLECTIVE_MAX_ARGS = 16 };

/* A ring in which newer ones replace older ones. A zeroed one is empty. */
struct collectives {
    struct collective **recent;
    uint32_t count;
};

/* Copies those of the operator's arguments that Kineto repeats on a kernel. Gives a number for
 * them, or 0 without memory. */
uint32_t collectives_add(struct collectives *collectives, const struct trace_arg *args,
                         size_t count);
/* Gives their count: 0 for the number 0, and for one that has been replaced. */
size_t collectives_get(const struct collectives *collectives, uint32_t number,
                       struct trace_arg args[COLLECTIVE_MAX_ARGS]);
void collectives_free(struct collectives *collectives);
