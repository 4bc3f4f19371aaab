/* A libcupti that passes everything on to the real one, and logs it. A job gets it through
 * SIDETRACE_CUPTI, and calls recorder_open before its first capture. recording.py reads the log. */
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cupti_functions.h"

enum { MAX_FUNCTIONS = 4096, MAX_ATTRIBUTES = 128 };

/* Fixed by recorder_open. */
static void *real;
static int log_fd;
static pid_t owner;
static bool records_everything; /* also the callbacks and kinds that the client leaves off */

/* Stored before CUPTI can call back. */
static CUpti_CallbackFunc on_call;
static CUpti_BuffersCallbackRequestFunc on_request;
static CUpti_BuffersCallbackCompleteFunc on_completion;
static _Atomic bool is_wanted[CUPTI_CB_DOMAIN_RUNTIME_API + 1][MAX_FUNCTIONS]; /* orders nothing */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `sequence`, and the log's end */
static int64_t sequence;

#define FROM(library, function) ((__typeof__(&(function)))dlsym(library, #function))

#if CUPTI_API_VERSION < 130200
CUptiResult cuptiActivityGetEnabledKinds(CUpti_SubscriberHandle subscriber,
                                         CUpti_ActivityKind *buffer, uint32_t *bufferSize,
                                         uint32_t *enabledKindsCount);
#endif

#define MEMBER(function)                                                    \
    __typeof__(&(function)) function; /* NOLINT(bugprone-macro-parentheses) \
                                       */
static struct {
    FUNCTIONS(MEMBER)
} cupti;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Unbuffered, so that the log of a job that hangs or crashes is whole. */
__attribute__((format(printf, 1, 2))) static void log_entry(const char *format, ...)
{
    if (getpid() != owner)
        return;
    char *members;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&members, format, args);
    va_end(args);
    if (length < 0)
        abort();
    pthread_mutex_lock(&lock);
    dprintf(log_fd, "[%" PRId64 ",%ld,%" PRId64 ",%s]\n", sequence++, syscall(SYS_gettid), now_ns(),
            members);
    pthread_mutex_unlock(&lock);
    free(members);
}

/* The three numbers, which are read after the call, stand for its arguments and what it gave. */
#define FORWARD(call, first, second, third)                                                    \
    int64_t entered_ns = now_ns();                                                             \
    CUptiResult result = call;                                                                 \
    log_entry("\"call\",\"%s\",%" PRId64 ",%" PRId64 ",%" PRId64 ",%d,%" PRId64, __func__,     \
              (int64_t)(first), (int64_t)(second), (int64_t)(third), (int)result, entered_ns); \
    return result

static void add_hex(FILE *out, const void *bytes, size_t length)
{
    fputc('"', out);
    for (const uint8_t *at = bytes; length > 0; at++, length--) {
        fputc_unlocked("0123456789abcdef"[*at >> 4], out);
        fputc_unlocked("0123456789abcdef"[*at & 15], out);
    }
    fputc('"', out);
}

static void log_devices(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int version = 0, count = 0;
    FROM(driver, cuDriverGetVersion)(&version);
    FROM(driver, cuDeviceGetCount)(&count);
    log_entry("\"driver\",%d", version);
    for (CUdevice device = 0; device < count; device++) {
        char name[128] = "";
        char attributes[12 * MAX_ATTRIBUTES] = "0";
        size_t memory = 0;
        FROM(driver, cuDeviceGetName)(name, sizeof name, device);
        FROM(driver, cuDeviceTotalMem_v2)(&memory, device);
        for (int attribute = 1, length = 1; attribute < MAX_ATTRIBUTES; attribute++) {
            int value = 0;
            FROM(driver, cuDeviceGetAttribute)(&value, (CUdevice_attribute)attribute, device);
            length += sprintf(attributes + length, ",%d", value);
        }
        log_entry("\"device\",\"%s\",%zu,[%s]", name, memory, attributes);
    }
}

/* False if the library or the log cannot be opened. */
bool recorder_open(const char *library, const char *log, bool everything)
{
#define BIND(function) cupti.function = FROM(real, function);
    real = dlopen(library, RTLD_LAZY);
    log_fd = open(log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    owner = getpid();
    records_everything = everything;
    if (real) {
        FUNCTIONS(BIND)
    }
    return real && log_fd >= 0;
}

/* For what the job does with sidetrace. The argument is JSON. */
void recorder_mark(const char *kind, const char *argument)
{
    log_entry("\"%s\",%s", kind, argument);
}

CUptiResult cuptiGetVersion(uint32_t *version)
{
    log_devices();
    FORWARD(cupti.cuptiGetVersion(version), 0, 0, *version);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **str)
{
    return cupti.cuptiGetResultString(result, str);
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name)
{
    CUptiResult result = cupti.cuptiGetCallbackName(domain, cbid, name);
    if (result == CUPTI_SUCCESS && *name)
        log_entry("\"name\",%d,%u,\"%s\"", (int)domain, cbid, *name);
    return result;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *deviceId)
{
    *deviceId = 0;
    FORWARD(cupti.cuptiGetDeviceId(context, deviceId), (uintptr_t)context, 0, *deviceId);
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
    FORWARD(cupti.cuptiGetTimestamp(timestamp), 0, 0, *timestamp);
}

/* ---- Callbacks ---- */

static bool is_api(CUpti_CallbackDomain domain)
{
    return domain == CUPTI_CB_DOMAIN_DRIVER_API || domain == CUPTI_CB_DOMAIN_RUNTIME_API;
}

static void log_callback(void *userdata, CUpti_CallbackDomain domain, CUpti_CallbackId cbid,
                         const void *details)
{
    const CUpti_CallbackData *data = details;
    if (is_api(domain)) {
        bool has_result = data->callbackSite == CUPTI_API_EXIT && data->functionReturnValue;
        log_entry("\"callback\",%d,%u,%d,%u,%" PRIuPTR ",%u,%d", (int)domain, cbid,
                  (int)data->callbackSite, data->correlationId, (uintptr_t)data->context,
                  data->contextUid, has_result ? *(const int *)data->functionReturnValue : 0);
    }
    if (!records_everything || (is_api(domain) && cbid < MAX_FUNCTIONS && is_wanted[domain][cbid]))
        on_call(userdata, domain, cbid, details);
}

static void want_domain(CUpti_CallbackDomain domain, bool enable)
{
    for (size_t cbid = 0; cbid < MAX_FUNCTIONS; cbid++)
        is_wanted[domain][cbid] = enable;
}

static CUptiResult subscribe(CUpti_SubscriberHandle *subscriber, void *userdata)
{
    CUptiResult result = cupti.cuptiSubscribe(subscriber, log_callback, userdata);
    for (CUpti_CallbackDomain domain = CUPTI_CB_DOMAIN_DRIVER_API; is_api(domain); domain++) {
        want_domain(domain, false);
        if (records_everything && result == CUPTI_SUCCESS)
            cupti.cuptiEnableDomain(true, *subscriber, domain);
    }
    return result;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *userdata)
{
    on_call = callback;
    FORWARD(subscribe(subscriber, userdata), 0, 0, 0);
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    FORWARD(cupti.cuptiUnsubscribe(subscriber), 0, 0, 0);
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
    is_wanted[domain][cbid] = enable;
    FORWARD(cupti.cuptiEnableCallback(enable || records_everything, subscriber, domain, cbid),
            domain, cbid, enable);
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain)
{
    want_domain(domain, enable);
    FORWARD(cupti.cuptiEnableDomain(enable || records_everything, subscriber, domain), domain, 0,
            enable);
}

CUptiResult cuptiFinalize(void)
{
    FORWARD(cupti.cuptiFinalize(), 0, 0, 0);
}

/* ---- Activities ---- */

static void log_request(uint8_t **bytes, size_t *size, size_t *max_records)
{
    on_request(bytes, size, max_records);
    log_entry("\"request\",%" PRIuPTR ",%zu", (uintptr_t)*bytes, *size);
}

/* With the records' offsets, the kernels' names and the iterator's last status, so that a replay
 * needs no CUPTI. */
static void log_completion(CUcontext context, uint32_t stream, uint8_t *bytes, size_t size,
                           size_t used)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        abort();
    add_hex(out, bytes, used);
    fputs(",[", out);
    CUptiResult status = CUPTI_ERROR_MAX_LIMIT_REACHED;
    const char *separator = "";
    for (CUpti_Activity *record = NULL;
         used > 0 && (status = cupti.cuptiActivityGetNextRecord(bytes, used, &record)) == 0;
         separator = ",") {
        const char *name = record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL
                               ? ((CUpti_ActivityKernel9 *)record)->name
                               : NULL;
        fprintf(out, "%s[%td,", separator, (uint8_t *)record - bytes);
        add_hex(out, name, name ? strlen(name) : 0);
        fputc(']', out);
    }
    fclose(out);
    log_entry("\"completion\",%" PRIuPTR ",%zu,%s],%d", (uintptr_t)bytes, size, text, (int)status);
    free(text);
    on_completion(context, stream, bytes, size, used);
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted)
{
    on_request = funcBufferRequested;
    on_completion = funcBufferCompleted;
    FORWARD(cupti.cuptiActivityRegisterCallbacks(log_request, log_completion), 0, 0, 0);
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc funcTimestamp)
{
    FORWARD(cupti.cuptiActivityRegisterTimestampCallback(funcTimestamp), 0, 0, funcTimestamp());
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attr, size_t *valueSize, void *value)
{
    FORWARD(cupti.cuptiActivitySetAttribute(attr, valueSize, value), attr, 0, *(uint8_t *)value);
}

static CUptiResult switch_kind(CUptiResult (*function)(CUpti_ActivityKind), CUpti_ActivityKind kind)
{
    if (records_everything && kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        function(CUPTI_ACTIVITY_KIND_RUNTIME);
        function(CUPTI_ACTIVITY_KIND_DRIVER);
        function(CUPTI_ACTIVITY_KIND_INTERNAL_LAUNCH_API);
    }
    return function(kind);
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    FORWARD(switch_kind(cupti.cuptiActivityEnable, kind), kind, 0, 0);
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind)
{
    FORWARD(switch_kind(cupti.cuptiActivityDisable, kind), kind, 0, 0);
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    FORWARD(cupti.cuptiActivityFlushAll(flag), flag, 0, 0);
}

/* log_completion has logged what this gives. */
CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t validBufferSizeBytes,
                                       CUpti_Activity **record)
{
    return cupti.cuptiActivityGetNextRecord(buffer, validBufferSizeBytes, record);
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t streamId, size_t *dropped)
{
    *dropped = 0;
    FORWARD(cupti.cuptiActivityGetNumDroppedRecords(context, streamId, dropped), 0, 0, *dropped);
}

CUptiResult cuptiActivityGetEnabledKinds(CUpti_SubscriberHandle subscriber,
                                         CUpti_ActivityKind *buffer, uint32_t *bufferSize,
                                         uint32_t *enabledKindsCount)
{
    FORWARD(
        cupti.cuptiActivityGetEnabledKinds
            ? cupti.cuptiActivityGetEnabledKinds(subscriber, buffer, bufferSize, enabledKindsCount)
            : CUPTI_ERROR_NOT_SUPPORTED,
        0, 0, *enabledKindsCount);
}
