/* Says in a sentence what a capture shows of a trigger's cause. */
#pragma once

#include "base/buffer.h"
#include "sidetrace.h"

typedef ARRAY(struct sidetrace_report) report_list;

/* The line whose time has grown most, on any rank, since the healthy capture. Gives its rank, or
 * SIDETRACE_UNSET if none stands out. */
int64_t growth_describe(struct buffer *out, const report_list *healthy, const report_list *slow,
                        int64_t increase_ns);
/* The line on which that rank spends more than the others. */
void growth_describe_rank(struct buffer *out, const report_list *capture, int64_t rank,
                          int64_t increase_ns);
