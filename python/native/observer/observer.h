/* Records what PyTorch tells its RecordFunction callbacks. All of it needs aten_attach to have
 * succeeded, but for the last function. */
#pragma once

#include "../../sidetrace/_addon/addon.h"
#include "sidetrace_private.h"

#define OPTIMIZER_STEP_SOURCE "optimizer"

/* Once. False without the resources. */
bool observer_prepare(void);
/* Adds the callback that the request needs, or none for NULL. */
void observer_configure(const struct sidetrace_request *request);

/* From now on collectives get their arguments from it. Any thread may call these two. */
void observer_use_addon(const struct addon *loaded);
/* Whether NCCL has announced a collective without it since the last call. */
bool observer_has_missed_addon(void);
/* Before `observer_configure`. `newest` is as for the add-on's `begin_call`, or NULL. */
void observer_follow_groups(const struct group_name *(*newest)(void));

/* Whether operators get their inputs now. */
bool observer_wants_shapes(void);
/* Calls `announce`, which must make one annotation. That is not recorded, but the arguments that
 * tell its inputs are written, at most four. They last until this thread's next operator. */
size_t observer_describe_inputs(void (*announce)(void *context), void *context,
                                struct sidetrace_arg *args);

/* The outermost of ATen's operators that a thread is in, or else the innermost of any other. */
struct allocating_operator {
    sidetrace_name name;
    bool is_aten;
    bool is_backward;
};

/* Whether operators that begin from now on are followed for `observer_allocating_operator`. */
void observer_follow_allocations(bool is_on);
struct allocating_operator observer_allocating_operator(void);

/* True if this thread is inside an optimizer's annotation; the step then ends when that does. */
bool observer_defer_step(void);
