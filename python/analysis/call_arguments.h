/* Keeps the arguments of each call in a summary's tree, which itself has only their shapes. */
#pragma once

#include "analysis/summary.h"

struct call_arguments {
    struct event_consumer sink; /* first; passes each event on to the summary */
    struct summary *summary;
    ARRAY(const struct text *) of_calls; /* JSON objects, in the order of the tree's calls */
    struct buffer scratch;
};

/* The texts last as long as the summary. */
void call_arguments_init(struct call_arguments *arguments, struct summary *summary);
void call_arguments_free(struct call_arguments *arguments);
