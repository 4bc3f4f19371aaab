#include "sources/nvtx/ranges.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "record/recorder.h"

enum { MAX_DOMAINS = 32, MAX_RECORDED = 1024, IDS_PER_BATCH = 256 };

struct stack {
    nvtx_domain domain;
    int depth;
};

struct recorded_range {
    sidetrace_span span;
    nvtx_domain domain;
    int level;
};

/* A range that is not recorded is only counted, so an idle job may nest to any depth. */
struct ranges {
    struct stack stacks[MAX_DOMAINS]; /* those that are not empty */
    size_t stack_count;
    struct recorded_range *recorded; /* of all domains, in the order of their pushes */
    size_t recorded_count;
    uint32_t next_idle_id;
};

static _Thread_local struct ranges this_thread;
static pthread_key_t exit_key;
static bool has_exit_key;

static inline struct ranges *own_ranges(void)
{
    struct ranges *self = &this_thread;
    __asm__("" : "+r"(self)); /* or the compiler looks up the thread's storage at every use */
    return self;
}

static void free_recorded(void *ranges)
{
    struct ranges *self = ranges;
    free(self->recorded);
    self->recorded = NULL;
    self->recorded_count = 0;
}

__attribute__((constructor(101))) static void make_exit_key(void)
{
    has_exit_key = pthread_key_create(&exit_key, free_recorded) == 0;
}

static bool make_room(struct ranges *self)
{
    if (UNLIKELY(!self->recorded)) {
        KEEP_ERRNO();
        if (has_exit_key && pthread_setspecific(exit_key, self) == 0)
            self->recorded = malloc(MAX_RECORDED * sizeof *self->recorded);
        return self->recorded != NULL;
    }
    /* If the newest is from an earlier capture then all are, and they need no ends. */
    if (self->recorded_count > 0 &&
        !recorder_is_current(self->recorded[self->recorded_count - 1].span))
        self->recorded_count = 0;
    return self->recorded_count < MAX_RECORDED;
}

static void count_as_dropped(void)
{
    sidetrace_instant(0);
}

__attribute__((noinline)) static void begin_recorded(struct ranges *self, nvtx_domain domain,
                                                     int level,
                                                     const nvtxEventAttributes_t *attributes)
{
    if (!make_room(self)) {
        count_as_dropped();
        return;
    }
    sidetrace_span span = nvtx_begin(domain, attributes);
    if (span.private_epoch != 0)
        self->recorded[self->recorded_count++] = (struct recorded_range){span, domain, level};
}

__attribute__((noinline)) static void end_recorded(struct ranges *self, nvtx_domain domain,
                                                   int level)
{
    size_t above = self->recorded_count;
    while (above > 0 && self->recorded[above - 1].domain != domain)
        above--;
    if (above == 0 || self->recorded[above - 1].level != level)
        return;
    sidetrace_end(self->recorded[above - 1].span);
    for (; above < self->recorded_count; above++)
        self->recorded[above - 1] = self->recorded[above];
    self->recorded_count--;
}

static struct stack *stack_of(struct ranges *self, nvtx_domain domain)
{
    for (size_t at = 0; at < self->stack_count; at++)
        if (self->stacks[at].domain == domain)
            return &self->stacks[at];
    return NULL;
}

int nvtx_push(nvtx_domain domain, const nvtxEventAttributes_t *attributes)
{
    struct ranges *self = own_ranges();
    struct stack *stack = stack_of(self, domain);
    if (!stack && self->stack_count < MAX_DOMAINS) {
        stack = &self->stacks[self->stack_count++];
        *stack = (struct stack){domain, 0};
    }
    if (UNLIKELY(!stack)) {
        count_as_dropped();
        return -1;
    }
    /* Only a job that never pops gets this deep, and its later ranges must still pair up. */
    if (UNLIKELY(stack->depth == INT_MAX))
        stack->depth /= 2;
    int level = stack->depth++;
    if (nvtx_is_recording())
        begin_recorded(self, domain, level, attributes);
    return level;
}

int nvtx_pop(nvtx_domain domain)
{
    struct ranges *self = own_ranges();
    struct stack *stack = stack_of(self, domain);
    if (UNLIKELY(!stack))
        return -1;
    int level = --stack->depth;
    if (level == 0 && stack != &self->stacks[--self->stack_count])
        *stack = self->stacks[self->stack_count];
    if (self->recorded_count > 0)
        end_recorded(self, domain, level);
    return level;
}

/* An id that is no packed span. Threads take them in batches, so as not to contend. */
static nvtxRangeId_t next_idle_id(void)
{
    static _Atomic uint32_t taken; /* relaxed: this only shares out numbers */
    struct ranges *self = own_ranges();
    if (self->next_idle_id % IDS_PER_BATCH == 0)
        self->next_idle_id =
            atomic_fetch_add_explicit(&taken, IDS_PER_BATCH, memory_order_relaxed) + 1;
    return self->next_idle_id++;
}

nvtxRangeId_t nvtx_start(nvtx_domain domain, const nvtxEventAttributes_t *attributes)
{
    uint64_t packed = nvtx_is_recording() ? recorder_pack(nvtx_begin(domain, attributes)) : 0;
    return packed != 0 ? packed : next_idle_id();
}

void nvtx_end(nvtxRangeId_t id)
{
    recorder_end_packed(id);
}
