#include "client/start_step.h"

#include "request/fields.h"

#define CATCH_UP_NS (30 * SECOND)
#define MAX_STEPS 1e17
enum { CATCH_UP_STEPS = 10 };

bool start_needs_agreement(const struct sidetrace_request *request)
{
    return request->start_step == SIDETRACE_UNSET && !request_looks_back(request) &&
           (request->start_at_ns == 0 || request_starts_at_a_step(request));
}

int64_t start_step_earliest(const struct sidetrace_request *request, int64_t step, int64_t step_ns,
                            int64_t delay_ns)
{
    /* Steps may become twice as fast as they have been. */
    double passing = (2 * (double)delay_ns + (double)request->warmup_ns) / (double)MAX(step_ns, 1);
    int64_t first = step + 2 + (int64_t)MIN(passing, MAX_STEPS) + request->warmup_steps;
    int64_t align = MAX(request->align, 1);
    return (first + align - 1) / align * align;
}

bool start_step_is_out_of_reach(const struct sidetrace_request *request, int64_t common_step,
                                int64_t first_step, int64_t step_ns)
{
    int64_t behind = common_step - first_step - request->align;
    int64_t timeout_ns = request->step_timeout_ns != 0 ? request->step_timeout_ns : CATCH_UP_NS;
    return behind > CATCH_UP_STEPS && (double)behind * (double)step_ns > (double)timeout_ns;
}
