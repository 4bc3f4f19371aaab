/* Turns torch_xla's arguments into a request and a plan of attempts. */
#pragma once

#include "protocol/address.h"
#include "protocol/token.h"

struct trace_plan {
    address_list hosts;
    rank_list ranks;
    struct token_source token;
    struct command command;
    int64_t attempts; /* in each round */
    int64_t rounds;
    int64_t interval_ns;
};

/* The plan must start zeroed, and be freed also after an error. It does no I/O. */
int trace_plan_make(struct trace_plan *plan, const char *service_addr, const char *logdir,
                    const struct sidetrace_trace_options *given, struct error *error);
void trace_plan_free(struct trace_plan *plan);
