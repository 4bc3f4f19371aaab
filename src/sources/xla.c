/* The library's side of the source that runs XLA's profiler. The Python package has its calls. */
#include "capture/capture.h"
#include "capture/sink_private.h"
#include "request/units.h"
#include "sidetrace_private.h"

static bool is_absent(void *context, struct sidetrace_source_call *call)
{
    (void)context;
    if (sink_takes_xspace(call->sink))
        return false;
    COPY_STRING(call->reason, "no_xspace");
    COPY_STRING(call->message, "XLA's events are in neither the flight recorder's ring nor a "
                               "capture for a client of release 0.1.0.");
    return true;
}

int64_t sidetrace_private_add_xla(const struct sidetrace_source *source)
{
    KEEP_ERRNO();
    int err = capture_add_source(source, (struct source_traits){.is_absent = is_absent});
    return err ? err : duration_from_environment("SIDETRACE_XLA_LIMIT", "60s", "60m");
}
