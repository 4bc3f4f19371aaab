/* Has CUPTI time its records on CLOCK_MONOTONIC. Only the source's threads call these. */
#pragma once

#include "sources/cupti/api.h"

/* Before any kind is enabled. */
int cupti_clock_take(struct sidetrace_source_call *call);
/* After a capture, unless another tool is tracing. */
void cupti_clock_give_back(void);
/* CUPTI may no longer have it: it was finalised or shared, or gave times that made no sense. */
void cupti_clock_forget(void);
