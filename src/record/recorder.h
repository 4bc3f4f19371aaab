/* The process's trace points, and the switches that decide where their records go.
 * The caller serialises recorder_open, recorder_close, recorder_set_mask and
 * recorder_set_idle_hook. */
#pragma once

#include "record/appender.h"

void recorder_open(struct pool *pool, bool is_warmup);
void recorder_close(void);
void recorder_set_mask(uint64_t activities);
/* While the recorder is closed, each event of those activities calls the hook on its own thread. */
void recorder_set_idle_hook(uint64_t activities, void (*hook)(void));

bool recorder_is_collecting(uint32_t collect_epoch);
/* The activities being recorded, if that capture is collecting; else 0. */
uint64_t recorder_activities(uint32_t collect_epoch);

/* Records on the calling thread whatever the mask, while the recorder is open. */
sidetrace_span recorder_add(const struct record_draft *draft, uint64_t ticks);
/* An event whose texts are all interned, if that activity is recorded. */
void recorder_add_named(enum record_kind kind, uint64_t activity, sidetrace_name name,
                        const struct sidetrace_private_arg *args, size_t count);

/* False once ending the span would do nothing. */
bool recorder_is_current(sidetrace_span span);
/* A span in 64 bits, for interfaces whose tokens have no more. It is above UINT32_MAX, or else 0
 * for a span that is not recorded. Ending any other number does nothing. */
uint64_t recorder_pack(sidetrace_span span);
void recorder_end_packed(uint64_t packed);

/* Gives up the creator's reference to a closed pool, and unmaps every pool that no thread refers to
 * any more. Only one thread may call this. */
void recorder_retire(struct pool *pool);

/* In the child of a fork, where pools are wiped. */
void recorder_forget_parent(void);
