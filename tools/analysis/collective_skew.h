/* Finds the same collective on the ranks of its group. It ends at about the same moment on all, so
 * the shortest call is the transfer itself, and the others are longer by how early they came. */
#pragma once

#include "analysis/job_trace.h"

/* Completes each trace's view of collectives. 0 or -ENOMEM. */
int collectives_match(struct job_trace *traces, size_t count, bool are_ranks);
