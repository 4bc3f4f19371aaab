/* CUPTI's callbacks around the job's CUDA calls: to record the calls, and at last to detach. */
#pragma once

#include "sources/cupti/api.h"

/* With `may_finalize`, stream captures are watched until the end, whatever calls_watch is told. */
int calls_subscribe(bool may_finalize, struct sidetrace_source_call *call);
int calls_watch(enum gpu_watch wanted, struct sidetrace_source_call *call);
void calls_unsubscribe(void);
/* Instead of calls_unsubscribe. CUPTI may be finalised only at the exit of one of the job's calls,
 * and not during a stream capture. So this gives false, and just unsubscribes, if none comes soon.
 */
bool calls_finalize(void);
