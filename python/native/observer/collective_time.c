/* Adds up, for the monitor, the time in which gloo has work. Its callback has only the scope of
 * annotations, which leaves operators as fast as they were. */
#include "collective_time.h"

#include <stdatomic.h>

#include "aten.h"
#include "model/step_record.h"
#include "sidetrace_private.h"

/* The number of those that are open, and above it the time in us at which the first of them began.
 * It orders nothing. */
static _Atomic uint64_t running;
#define COUNT_BITS 16
#define COUNT_MASK ((UINT64_C(1) << COUNT_BITS) - 1)

static uint64_t now(void)
{
    return (uint64_t)(monotonic_ns() / MICROSECOND) << COUNT_BITS;
}

static void keep(struct aten_context *context)
{
    (void)context;
}

static struct aten_context *begin(const struct aten_function *function)
{
    static const struct aten_destructors destructors = {keep, keep};
    static struct aten_context shared = {&destructors};
    if (!text_starts(text_of(aten.name(function)), "gloo:"))
        return NULL;
    uint64_t before = atomic_load(&running);
    while (!atomic_compare_exchange_weak(&running, &before,
                                         (before & COUNT_MASK ? before : now()) + 1))
        continue;
    return &shared;
}

ATEN_BEGIN_CALLBACK(collective_time_begin, begin);

static void end(const struct aten_function *function, struct aten_context *context)
{
    (void)function;
    if (!context)
        return;
    uint64_t before = atomic_load(&running);
    uint64_t ended;
    do
        ended = now();
    while (!atomic_compare_exchange_weak(&running, &before, ended + (before & COUNT_MASK) - 1));
    int64_t time_us = (int64_t)((ended - (before & ~COUNT_MASK)) >> COUNT_BITS);
    sidetrace_private_account(STEP_COLLECTIVE, time_us * MICROSECOND);
}

void collective_time_start(void)
{
    static atomic_flag has_started = ATOMIC_FLAG_INIT; /* orders nothing */
    if (atomic_flag_test_and_set(&has_started))
        return;
    union aten_padded_callback padded = {.room = {0}};
    padded.callback.begin = (void (*)(void))collective_time_begin;
    padded.callback.end = end;
    padded.callback.probability = 1;
    padded.callback.scopes[SCOPE_USER] = true;
    aten.add_callback(padded);
}
