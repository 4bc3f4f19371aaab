/* The functions that every supported CUPTI has. The recorder in tests/gpu forwards the same. */
#pragma once

#define CUPTI_FUNCTIONS(EACH)                    \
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
    EACH(cuptiFinalize)
