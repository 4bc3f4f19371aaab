#include "cupti.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FUNCTIONS = 1024, OWN_FUNCTION = 1000 };

int fake_initialisations(void); /* the driver's */

struct fake_state fake_state = {.version = CUPTI_API_VERSION};
_Thread_local bool in_buffer_callback;

static _Thread_local bool in_exit_callback;
static _Thread_local bool is_late;
static _Atomic bool has_exited;
static _Atomic pid_t owner;
static _Atomic(CUpti_CallbackFunc) client;
static _Atomic uint32_t last_correlation = 1 << 16; /* a real job has made many calls */
static _Atomic int stream_captures;                 /* under way */
static struct function {
    const char *name;
    _Atomic bool is_enabled;
} functions[CUPTI_CB_DOMAIN_RUNTIME_API + 1][FUNCTIONS];

void require(bool holds, const char *rule)
{
    if (holds)
        return;
    fprintf(stderr, "CUPTI's rule is broken: %s\n", rule);
    abort();
}

static void note_exit(void)
{
    has_exited = true;
}

void enter_cupti(void)
{
    pid_t none = 0;
    if (atomic_compare_exchange_strong(&owner, &none, getpid()))
        require(atexit(note_exit) == 0, "an exit handler");
    require(!has_exited, "no calls after its exit handler");
    require(owner == getpid(), "no calls in the child of a fork");
    require(fake_initialisations() > 0, "no calls without a working driver");
    require(!in_buffer_callback, "no calls from a buffer callback, which may hold its lock");
    fake_state.calls++;
}

CUptiResult cuptiGetVersion(uint32_t *version)
{
    enter_cupti();
    *version = (uint32_t)fake_state.version;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **str)
{
    *str = result == CUPTI_ERROR_NOT_INITIALIZED ? "CUPTI_ERROR_NOT_INITIALIZED" : "another";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t cbid, const char **name)
{
    enter_cupti();
    *name = cbid < FUNCTIONS ? functions[domain][cbid].name : NULL;
    return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

/* A context is the address of its device's number. */
CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *deviceId)
{
    if (fake_state.holds_callbacks)
        fake_state.holds_callbacks = 2;
    while (fake_state.holds_callbacks)
        sched_yield();
    enter_cupti();
    *deviceId = *(const uint32_t *)context;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *userdata)
{
    enter_cupti();
    if (fake_state.is_taken || fake_state.is_subscribed)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    require(userdata == NULL, "this fake passes no user data");
    *subscriber = (CUpti_SubscriberHandle)&fake_state;
    client = callback;
    fake_state.subscriptions++;
    fake_state.is_subscribed = fake_state.is_attached = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
                                CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
    enter_cupti();
    require(fake_state.is_subscribed && subscriber == (void *)&fake_state, "subscribe first");
    if (!functions[domain][cbid].name)
        return CUPTI_ERROR_INVALID_PARAMETER;
    fake_state.callbacks +=
        (enable != 0) - atomic_exchange(&functions[domain][cbid].is_enabled, enable);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain)
{
    for (uint32_t id = 0; id < FUNCTIONS; id++)
        cuptiEnableCallback(enable, subscriber, domain, id);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    cuptiEnableDomain(false, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API);
    cuptiEnableDomain(false, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
    require(fake_state.holds_callbacks != 2, "do not unsubscribe while a callback runs");
    fake_state.is_subscribed = false;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void)
{
    enter_cupti();
    require(in_exit_callback, "finalise only at the exit of a runtime call");
    require(fake_state.version >= CUDA_12_6, "do not finalise before CUDA 12.6");
    require(stream_captures == 0, "do not finalise inside a stream capture");
    activity_finalize();
    fake_state.is_attached = false;
    fake_state.finalizations++;
    return CUPTI_SUCCESS;
}

/* ---- The job's side ---- */

void fake_define(CUpti_CallbackDomain domain, uint32_t id, const char *name)
{
    functions[domain][id].name = strdup(name);
}

static void call_back(CUpti_CallbackDomain domain, uint32_t id, CUpti_ApiCallbackSite site,
                      uint32_t correlation, uint32_t device, int result)
{
    CUpti_CallbackData data = {.callbackSite = site,
                               .functionName = functions[domain][id].name,
                               .functionReturnValue = site == CUPTI_API_EXIT ? &result : NULL,
                               .context = (CUcontext)&device,
                               .contextUid = device + 1,
                               .correlationId = correlation};
    in_exit_callback = site == CUPTI_API_EXIT && domain == CUPTI_CB_DOMAIN_RUNTIME_API;
    if (functions[domain][id].is_enabled || is_late)
        client(NULL, domain, id, &data);
    in_exit_callback = false;
}

static _Thread_local bool is_in_launch; /* one that a callback has announced */

static bool queues_work(CUpti_CallbackDomain domain, uint32_t id)
{
    const char *name = functions[domain][id].name;
    return strstr(name, "Launch") || strstr(name, "Memcpy") || strstr(name, "Memset");
}

/* Half of a call, so that a test can act in the middle of one. Returns the correlation. */
uint32_t fake_enter(CUpti_CallbackDomain domain, uint32_t id, uint32_t device)
{
    uint32_t correlation = ++last_correlation;
    bool is_launch = functions[domain][id].is_enabled && queues_work(domain, id);
    call_back(domain, id, CUPTI_API_ENTER, correlation, device, 0);
    fake_state.open_launches += is_launch && !is_in_launch;
    is_in_launch |= is_launch;
    return correlation;
}

/* The callback was on its way when it was disabled. */
void fake_enter_late(CUpti_CallbackDomain domain, uint32_t id)
{
    is_late = true;
    fake_enter(domain, id, 0);
    is_late = false;
}

void call_the_driver(void)
{
    if (functions[CUPTI_CB_DOMAIN_DRIVER_API][OWN_FUNCTION].name)
        call_back(CUPTI_CB_DOMAIN_DRIVER_API, OWN_FUNCTION, CUPTI_API_EXIT,
                  fake_enter(CUPTI_CB_DOMAIN_DRIVER_API, OWN_FUNCTION, 0), 0, 0);
}

/* A runtime call does its work inside the driver's function `inner`, unless that is 0. */
void fake_exit(CUpti_CallbackDomain domain, uint32_t id, uint32_t inner, uint32_t correlation,
               const struct fake_work *work, size_t count, int result)
{
    uint32_t device = count > 0 ? (uint32_t)work->device : 0;
    call_back(CUPTI_CB_DOMAIN_DRIVER_API, inner, CUPTI_API_ENTER, correlation, device, 0);
    for (size_t at = 0; at < count; at++) {
        struct fake_work node = work[at];
        node.node = node.graph != 0 ? (int64_t)at : 0;
        activity_add(&node, correlation);
    }
    if (strstr(functions[domain][id].name, "StreamBeginCapture") && result == 0)
        stream_captures++;
    if (strstr(functions[domain][id].name, "StreamEndCapture"))
        stream_captures--;
    call_back(CUPTI_CB_DOMAIN_DRIVER_API, inner, CUPTI_API_EXIT, correlation, device, result);
    fake_state.open_launches -= is_in_launch;
    is_in_launch = false;
    call_back(domain, id, CUPTI_API_EXIT, correlation, device, result);
}

/* Work that the driver queues outside any public function, so that no callback announces it. */
void fake_queue_unannounced(const struct fake_work *work)
{
    activity_add(work, ++last_correlation);
}

void fake_repeat(uint32_t id, const struct fake_work *work, size_t count, int64_t times)
{
    for (; times > 0; times--)
        fake_exit(CUPTI_CB_DOMAIN_RUNTIME_API, id, 0,
                  fake_enter(CUPTI_CB_DOMAIN_RUNTIME_API, id, (uint32_t)work->device), work, count,
                  0);
}
