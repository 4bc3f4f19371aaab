/* The buffers that CUPTI fills: lent from the capture's memory, and decoded on the pump's thread.
 */
#pragma once

#include "sources/cupti/api.h"

void buffers_begin(struct gpu_memory memory);
/* Returns whether CUPTI still has some, which must then stay mapped. */
bool buffers_end(void);

/* CUPTI's callbacks, from any thread. */
void buffers_lend(uint8_t **bytes, size_t *size, size_t *max_records);
void buffers_take_back(CUcontext context, uint32_t stream, uint8_t *bytes, size_t size,
                       size_t used);

/* Passes on each that has come back, in the order in which they were lent. */
void buffers_empty(void (*decode)(uint8_t *bytes, size_t used));
/* Whether one that was lent by that time has not been passed on yet. A record takes its place in a
 * buffer as its work is queued, and the buffer comes back once all of its work has finished. */
bool buffers_are_out(int64_t lent_by_ns);
/* Whether CUPTI's drops are of work that was queued after the window. */
bool buffers_ran_out_after_window(void);
/* Whether one has come that was not ours: another tool traces without subscribing. */
bool buffers_saw_foreign(void);
