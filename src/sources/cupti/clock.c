#include "sources/cupti/clock.h"

#include <stdlib.h>

static bool is_registered;

static uint64_t our_clock(void)
{
    return (uint64_t)monotonic_ns();
}

static uint64_t default_clock(void)
{
    return (uint64_t)clock_ns(CLOCK_REALTIME);
}

/* From CUDA 12.6 to 13.0, each further registration spoils the times of one more kernel at the
 * start of every later capture. So there the clock stays. */
static bool may_register_freely(void)
{
    return cupti.version < CUPTI_12_6 || cupti.version >= CUPTI_13_1;
}

/* As by Kineto, whose clock counts cycles. Nothing promises that cuptiGetTimestamp follows a
 * registered clock, so the default one proves nothing. */
static bool was_replaced(void)
{
    uint64_t now = 0;
    cupti.cuptiGetTimestamp(&now);
    return llabs((int64_t)(now - our_clock())) > SECOND &&
           llabs((int64_t)(now - default_clock())) > SECOND;
}

int cupti_clock_take(struct sidetrace_source_call *call)
{
    if (is_registered && !was_replaced())
        return 0;
    CUptiResult result = cupti.cuptiActivityRegisterTimestampCallback(our_clock);
    is_registered = result == CUPTI_SUCCESS;
    return cupti_check(result, "take a clock", call);
}

void cupti_clock_give_back(void)
{
    if (!may_register_freely())
        return;
    cupti.cuptiActivityRegisterTimestampCallback(default_clock);
    is_registered = false;
}

void cupti_clock_forget(void)
{
    is_registered = false;
}
