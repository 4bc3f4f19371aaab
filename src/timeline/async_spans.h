/* Open spans that have left their thread's stack. Each goes to a side row when it ends. */
#pragma once

#include "timeline/open_span.h"

/* Takes over the span's arguments. */
void async_spans_add(struct spans *spans, const struct open_span *span);
void async_spans_end(struct spans *spans, struct thread_row *thread, uint64_t index,
                     int64_t end_ns);
/* As unfinished. */
void async_spans_send_all(struct spans *spans);
