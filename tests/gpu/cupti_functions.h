/* The functions of CUPTI that sidetrace binds. Only recent releases have the last. */
#pragma once

#define FUNCTIONS(EACH)                          \
    EACH(cuptiGetVersion)                        \
    EACH(cuptiGetResultString)                   \
    EACH(cuptiGetCallbackName)                   \
    EACH(cuptiGetDeviceId)                       \
    EACH(cuptiGetTimestamp)                      \
    EACH(cuptiSubscribe)                         \
    EACH(cuptiUnsubscribe)                       \
    EACH(cuptiEnableCallback)                    \
    EACH(cuptiEnableDomain)                      \
    EACH(cuptiActivityRegisterCallbacks)         \
    EACH(cuptiActivityRegisterTimestampCallback) \
    EACH(cuptiActivitySetAttribute)              \
    EACH(cuptiActivityEnable)                    \
    EACH(cuptiActivityDisable)                   \
    EACH(cuptiActivityFlushAll)                  \
    EACH(cuptiActivityGetNextRecord)             \
    EACH(cuptiActivityGetNumDroppedRecords)      \
    EACH(cuptiFinalize)                          \
    EACH(cuptiActivityGetEnabledKinds)
