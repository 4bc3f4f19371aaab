/* libamdhip64.so, with a device that finishes its work late, newest first, on its own thread.
 *
 * HIP learns that a queue's work has finished only from a marker behind it. An event, a wait or a
 * graph adds one, and so does a batch that has grown too large. */
#include "fake.h"

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <unistd.h>

static const struct tracer *_Atomic tracer;
static _Atomic bool is_held;
static _Atomic int unfinished;

enum { MAX_BATCH_SIZE = 1000, QUEUES = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static struct work *queued;
static struct batch {
    struct work *newest;
    int size;
} batches[GPUS][QUEUES];

void fake_set_tracer(const struct tracer *chosen)
{
    REQUIRE(!tracer || tracer == chosen); /* one API in a process */
    tracer = chosen;
}

void fake_run_elsewhere(void *(*function)(void *))
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, function, NULL) == 0);
    pthread_join(thread, NULL);
}

static void queue(struct work *work)
{
    pthread_mutex_lock(&lock);
    work->next = queued;
    queued = work;
    pthread_mutex_unlock(&lock);
}

static void add_marker(struct batch *batch)
{
    pthread_mutex_lock(&lock);
    struct work *next = batch->newest;
    *batch = (struct batch){0};
    pthread_mutex_unlock(&lock);
    for (struct work *work; (work = next);) {
        next = work->next;
        queue(work);
    }
}

static void add_to_batch(struct work *work, bool ends_it)
{
    struct batch *batch = &batches[work->device][work->queue % QUEUES];
    pthread_mutex_lock(&lock);
    work->next = batch->newest;
    batch->newest = work;
    ends_it |= ++batch->size > MAX_BATCH_SIZE;
    pthread_mutex_unlock(&lock);
    if (ends_it)
        add_marker(batch);
}

/* What the job's own hipDeviceSynchronize begins with. */
void fake_add_markers(void)
{
    for (int at = 0; at < GPUS * QUEUES; at++)
        add_marker(&batches[at / QUEUES][at % QUEUES]);
}

static void finish(struct work *work)
{
    work->begin = work->is_untimed ? 0 : fake_clock_at(work->start_ns);
    work->end = work->is_untimed ? 0 : work->begin + work->duration_ns;
    if (tracer)
        tracer->finish(work);
    free((void *)work->kernel);
    free(work);
    unfinished--;
}

static void *run_device(void *unused)
{
    for (;; usleep(2000)) {
        pthread_mutex_lock(&lock);
        struct work *next = queued;
        queued = NULL;
        pthread_mutex_unlock(&lock);
        for (struct work *work; (work = next);) {
            next = work->next;
            if (is_held || work->start_ns + work->duration_ns > fake_host_ns())
                queue(work);
            else
                finish(work);
        }
    }
    return unused;
}

void fake_initialise(void)
{
    /* On either sign rocprofiler-register starts the SDK at once, or aborts for want of it. */
    REQUIRE(!dlsym(dlopen(NULL, RTLD_LAZY), "rocprofiler_configure") &&
            !getenv("ROCP_TOOL_LIBRARIES"));
    fake_initialise_hsa();
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, run_device, NULL) == 0);
}

void fake_hold(bool held)
{
    is_held = held;
}

int fake_unfinished(void)
{
    return unfinished;
}

/* A graph queues several pieces of work with one call. */
void fake_call(struct work *works, int count)
{
    REQUIRE(fake_is_initialised());
    const struct tracer *seen = tracer;
    if (seen)
        seen->call(works, true);
    for (int at = 0; at < count && works->kind != NO_WORK && !works->fails; at++) {
        struct work *work = malloc(sizeof *work);
        *work = works[at];
        work->correlation =
            work->correlation_shift == INT64_MIN ? 0 : works->correlation + work->correlation_shift;
        work->kernel = work->kernel ? strdup(work->kernel) : NULL;
        work->start_ns = work->start_ns ? work->start_ns : fake_host_ns();
        if (seen)
            seen->queue(work);
        unfinished++;
        if (seen && seen->follows_batches)
            add_to_batch(work,
                         strstr(work->function, "Graph") || strstr(work->function, "WithStream"));
        else
            queue(work);
    }
    if (seen)
        seen->call(works, false);
}

/* The real ones would initialise the runtime. */
hipError_t hipGetDeviceCount(int *count)
{
    fake_refuse_children();
    REQUIRE(fake_is_initialised());
    *count = GPUS;
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device)
{
    fake_refuse_children();
    REQUIRE(fake_is_initialised() && device >= 0 && device < GPUS);
    *properties = (hipDeviceProp_t){.name = "AMD Radeon Graphics",
                                    .totalGlobalMem = 68702699520,
                                    .major = 9,
                                    .maxThreadsPerBlock = 1024,
                                    .maxThreadsPerMultiProcessor = 2048,
                                    .regsPerBlock = 65536,
                                    .warpSize = 64,
                                    .sharedMemPerBlock = 65536,
                                    .maxSharedMemoryPerMultiProcessor = 65536,
                                    .multiProcessorCount = 104,
                                    .pciDomainID = 1,
                                    .pciBusID = BUS_OF(NODE_OF(device)),
                                    .pciDeviceID = 2};
    return hipSuccess;
}

hipError_t hipDeviceSynchronize(void)
{
    REQUIRE(!"a profiler synchronises");
    return hipErrorUnknown;
}
