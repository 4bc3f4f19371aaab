/* A job as one HTML page that needs nothing else. */
#pragma once

#include "analysis/job.h"

#define PAGE_SIZE_LIMIT 5000000

/* Reads one or two of the job's traces again, for the timelines. The job needs a trace. */
int page_write(struct buffer *out, const struct job *job, struct error *error);
