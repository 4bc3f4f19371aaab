#include "sources/cupti/calls.h"

#include <stdatomic.h>
#include <unistd.h>

#include "sources/cupti/records.h"

#define FINALIZE_TIMEOUT_NS (500 * MILLISECOND)
#define CALLBACK_TIMEOUT_NS (2 * SECOND)
enum { MAX_FUNCTIONS = 2048 };
enum domain { RUNTIME, DRIVER, DOMAINS };

static const CUpti_CallbackDomain domain_ids[DOMAINS] = {CUPTI_CB_DOMAIN_RUNTIME_API,
                                                         CUPTI_CB_DOMAIN_DRIVER_API};

/* Filled before the first callback is enabled. */
static struct function {
    sidetrace_name name;
    enum gpu_role role;
    bool is_gated;
    bool is_watched; /* the callbacks do not read this */
} functions[DOMAINS][MAX_FUNCTIONS];

static CUpti_SubscriberHandle subscriber;
static bool keeps_watching_graphs;

/* Only such a thread finalises. NCCL's watchdog would do it while the job's thread launches. */
static _Thread_local bool has_launched;

/* Sequentially consistent. Whoever takes it out of FINALIZE_WANTED unsubscribes. */
static _Atomic enum finalization {
    FINALIZE_NOT,
    FINALIZE_WANTED,
    FINALIZE_RUNNING,
    FINALIZE_DONE
} finalization;
static struct eventcount finalized;

/* Sequentially consistent. CUPTI 13.2 frees a subscriber that such a thread goes on to read. */
static _Atomic int open_callbacks;

/* `own` is 1 inside a callback. */
static void unsubscribe(int own)
{
    for (enum domain domain = 0; domain < DOMAINS && keeps_watching_graphs; domain++)
        cupti.cuptiEnableDomain(false, subscriber, domain_ids[domain]);
    int64_t deadline_ns = monotonic_ns() + CALLBACK_TIMEOUT_NS;
    while (atomic_load(&open_callbacks) > own && monotonic_ns() < deadline_ns)
        usleep(100);
    cupti.cuptiUnsubscribe(subscriber);
}

static void finalize_if_wanted(void)
{
    enum finalization expected = FINALIZE_WANTED;
    if (!atomic_compare_exchange_strong(&finalization, &expected, FINALIZE_RUNNING))
        return;
    unsubscribe(1);
    atomic_store(&finalization,
                 cupti.cuptiFinalize() == CUPTI_SUCCESS ? FINALIZE_DONE : FINALIZE_NOT);
    eventcount_notify(&finalized);
}

static void pass_on(CUpti_CallbackDomain domain_id, CUpti_CallbackId id,
                    const CUpti_CallbackData *data)
{
    enum domain domain = domain_id == domain_ids[RUNTIME] ? RUNTIME : DRIVER;
    if (domain_id != domain_ids[domain] || id >= MAX_FUNCTIONS || cuda_gpu.is_inherited)
        return;
    const struct function *function = &functions[domain][id];
    struct gpu_call call = {.name = function->name,
                            .role = function->role,
                            .activity =
                                domain == RUNTIME ? SIDETRACE_CUDA_RUNTIME : SIDETRACE_CUDA_DRIVER,
                            .id = id,
                            .correlation = data->correlationId,
                            .is_gated = function->is_gated};
    uint32_t device;
    if (data->callbackSite == CUPTI_API_ENTER) {
        if (data->context && atomic_load(&cuda_gpu.epoch) != 0 &&
            !records_know_context(data->contextUid) &&
            cupti.cuptiGetDeviceId(data->context, &device) == CUPTI_SUCCESS)
            records_note_context(data->contextUid, device);
        has_launched |= role_launches(call.role);
        gpu_call_enter(&cuda_gpu, &call);
        return;
    }
    /* Every function whose result matters returns a CUresult or a cudaError_t. */
    bool has_failed = function->role >= ROLE_POLLS && data->functionReturnValue &&
                      *(const int *)data->functionReturnValue != 0;
    gpu_call_exit(&cuda_gpu, &call, !has_failed);
    if (domain == RUNTIME && atomic_load(&finalization) == FINALIZE_WANTED && has_launched &&
        atomic_load(&cuda_gpu.graph_captures) == 0)
        finalize_if_wanted();
}

static void on_call(void *unused, CUpti_CallbackDomain domain_id, CUpti_CallbackId id,
                    const void *details)
{
    (void)unused;
    KEEP_ERRNO();
    atomic_fetch_add(&open_callbacks, 1);
    pass_on(domain_id, id, details);
    atomic_fetch_sub(&open_callbacks, 1);
}

/* Without the release that a runtime function came with: cudaMalloc_v3020, but cuMemAlloc_v2. */
static struct text without_release(const char *name)
{
    const char *suffix = strrchr(name, '_');
    bool is_release = suffix && suffix[1] == 'v' && strlen(suffix + 2) >= 4 &&
                      strspn(suffix + 2, "0123456789") == strlen(suffix + 2);
    return (struct text){name, is_release ? (size_t)(suffix - name) : strlen(name)};
}

static void learn_functions(void)
{
    static bool has_learnt;
    for (enum domain domain = 0; domain < DOMAINS && !has_learnt; domain++) {
        for (uint32_t id = 1; id < MAX_FUNCTIONS; id++) {
            const char *versioned = NULL;
            char name[256];
            if (cupti.cuptiGetCallbackName(domain_ids[domain], id, &versioned) != CUPTI_SUCCESS ||
                !versioned)
                continue;
            if (text_starts(text_of(versioned), "__cudaLaunch"))
                versioned += 2; /* what <<<>>> compiles to from CUDA 13 */
            if (!text_starts(text_of(versioned), "cu"))
                continue;
            copy_text(name, sizeof name, without_release(versioned));
            enum gpu_role role = gpu_role_of(name);
            bool is_gated = role_queues(role) && !strstr(name, "Synchronize");
            functions[domain][id] =
                (struct function){sidetrace_intern(name), role, is_gated, false};
        }
    }
    has_learnt = true;
}

int calls_subscribe(bool may_finalize, struct sidetrace_source_call *call)
{
    keeps_watching_graphs = may_finalize;
    for (enum domain domain = 0; domain < DOMAINS; domain++)
        for (uint32_t id = 1; id < MAX_FUNCTIONS; id++)
            functions[domain][id].is_watched = false;
    atomic_store(&finalization, FINALIZE_NOT);
    CUptiResult result = cupti.cuptiSubscribe(&subscriber, on_call, NULL);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
        return gpu_explain(call, "taken",
                           "Another tool holds CUPTI, such as Nsight, cuda-gdb or a torch.profiler "
                           "that has run in this process. Run the job without it.");
    if (result == CUPTI_SUCCESS)
        learn_functions();
    return cupti_check(result, "subscribe", call);
}

int calls_watch(enum gpu_watch wanted, struct sidetrace_source_call *call)
{
    enum gpu_role least = wanted == WATCH_ALL        ? ROLE_PLAIN
                          : wanted == WATCH_LAUNCHES ? ROLE_QUEUES
                                                     : ROLE_BEGINS_GRAPH;
    bool watches_any = wanted != WATCH_NOTHING || keeps_watching_graphs;
    CUptiResult failure = CUPTI_SUCCESS;
    for (enum domain domain = 0; domain < DOMAINS; domain++) {
        for (uint32_t id = 1; id < MAX_FUNCTIONS; id++) {
            struct function *function = &functions[domain][id];
            bool is_wanted = watches_any && function->role >= least;
            if (is_wanted == function->is_watched)
                continue;
            function->is_watched = is_wanted;
            CUptiResult result =
                cupti.cuptiEnableCallback(is_wanted, subscriber, domain_ids[domain], id);
            /* A function can have a name and no callback. */
            if (result != CUPTI_SUCCESS && result != CUPTI_ERROR_INVALID_PARAMETER)
                failure = result;
        }
    }
    return cupti_check(failure, "switch its callbacks", call);
}

void calls_unsubscribe(void)
{
    unsubscribe(0);
}

bool calls_finalize(void)
{
    int64_t deadline_ns = monotonic_ns() + FINALIZE_TIMEOUT_NS;
    /* Runtime calls only: a driver call may be in the middle of one. No call of ours follows. */
    cupti.cuptiEnableDomain(true, subscriber, domain_ids[RUNTIME]);
    atomic_store(&finalization, FINALIZE_WANTED);
    for (;;) {
        uint32_t seen = eventcount_read(&finalized);
        enum finalization state = atomic_load(&finalization);
        if (state == FINALIZE_DONE || state == FINALIZE_NOT)
            return state == FINALIZE_DONE;
        if (!eventcount_wait(&finalized, seen, state == FINALIZE_WANTED ? deadline_ns : NEVER) &&
            atomic_compare_exchange_strong(&finalization, &state, FINALIZE_NOT))
            calls_unsubscribe();
    }
}
