/* A libcupti that leaves every answer to tests/python/cupti_replay.py, which has a recording. */
#include <cupti_callbacks.h>
#include <stdint.h>

#include "cupti_functions.h"

int (*replay_answer)(const char *function, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

/* None has more arguments than these, and all come in registers. */
#define PASS_ON(function)                                                                          \
    int pass_on_##function(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d) __asm__(#function); \
    int pass_on_##function(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)                     \
    {                                                                                              \
        return replay_answer(#function, a, b, c, d);                                               \
    }

FUNCTIONS(PASS_ON)

void replay_call_back(CUpti_CallbackFunc callback, CUpti_CallbackDomain domain, uint32_t id,
                      CUpti_ApiCallbackSite site, uint32_t correlation, CUcontext context,
                      uint32_t context_id, int result)
{
    callback(NULL, domain, id,
             &(CUpti_CallbackData){.callbackSite = site,
                                   .functionReturnValue = site == CUPTI_API_EXIT ? &result : NULL,
                                   .context = context,
                                   .contextUid = context_id,
                                   .correlationId = correlation});
}
