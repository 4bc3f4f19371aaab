/* An operator's inputs, as torch.profiler's record_shapes writes them. */
#pragma once

#include "aten.h"
#include "base/buffer.h"
#include "sidetrace_private.h"

enum { SHAPE_DIMS, SHAPE_STRIDES, SHAPE_TYPES, SHAPE_VALUES, SHAPE_TEXTS };

/* A thread's own, and used again. A zeroed one is empty. */
struct shape_texts {
    struct buffer of[SHAPE_TEXTS];
};

/* Once, before the rest. */
void shapes_prepare(void);
void shapes_free(struct shape_texts *texts);

/* Fills in SHAPE_TEXTS arguments, which borrow from `texts`. Returns how many: 0 without memory. */
size_t shapes_write(struct ivalues inputs, struct shape_texts *texts, struct sidetrace_arg *args);

/* Training repeats its shapes, so their strings are made once and found again by a hash. False if
 * they have to be written out. For `optimizer_step`, see bundle_memo_wants. */
bool shapes_recall(struct ivalues inputs, uint32_t optimizer_step, struct shape_texts *texts,
                   struct sidetrace_private_arg *arg);
