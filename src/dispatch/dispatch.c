#include "dispatch/dispatch.h"

#include "children/child_side.h"
#include "children/parent_side.h"
#include "flight/segments.h"
#include "flight/snapshot.h"
#include "request/fields.h"
#include "runtime/callbacks.h"

static const struct capture_kind of_the_present = {.hooks = {&children_hooks, &ring_copy_hooks}};

int dispatch_request(const struct sidetrace_request *request, struct capture_options options,
                     const struct snapshot_reason *reason, sidetrace_capture **handle,
                     struct error *error)
{
    struct sidetrace_request whole;
    if (fields_import(&request_table, &whole, request, error) != 0)
        return error->code;
    if (request_looks_back(&whole))
        return snapshot_submit(&whole, options, reason, handle, error);
    options.kind = &of_the_present;
    int err = capture_submit(&whole, options, handle, error);
    child_wake(); /* or its parent's capture would not learn that it is busy */
    return err;
}

int sidetrace_capture_start(const struct sidetrace_request *request, sidetrace_capture **capture)
{
    KEEP_ERRNO();
    if (!capture)
        return -EINVAL;
    *capture = NULL;
    struct error error = {0};
    process_read_environment();
    if (dispatch_request(request, (struct capture_options){0}, NULL, capture, &error) != 0)
        notify_log(SIDETRACE_LOG_INFO, "request refused: %s", error.text);
    return error.code;
}
