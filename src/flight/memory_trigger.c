#include "flight/memory_trigger.h"

#include <stdio.h>

#include "memory/live_blocks.h"
#include "runtime/memory_limit.h"
#include "runtime/step_rusage.h"

/* Memory must fall to this part of the level before the level counts again. */
#define REARMS_AT 0.95

struct level {
    double of_trigger; /* 1 where it fires */
    unsigned device;
    struct memory_limit memory;
};

static void consider(struct level *highest, const struct sidetrace_flight *options, unsigned device,
                     struct memory_limit memory)
{
    double level = options->memory_bytes != 0 ? (double)options->memory_bytes
                                              : options->memory_share * (double)memory.limit;
    if (level > 0 && (double)memory.used / level > highest->of_trigger)
        *highest = (struct level){(double)memory.used / level, device, memory};
}

static struct level find_level(const struct sidetrace_flight *options,
                               const struct device_memory *devices)
{
    struct level highest = {0};
    consider(&highest, options, 0,
             options->memory_bytes != 0 ? (struct memory_limit){0, step_rusage_resident_bytes()}
                                        : memory_limit_read());
    for (unsigned at = 1; at < MEMORY_DEVICES; at++)
        consider(&highest, options, at,
                 (struct memory_limit){devices[at].limit, devices[at].allocated});
    return highest;
}

static void describe(struct snapshot_reason *reason, const struct level *level)
{
    char who[32] = "The host's memory";
    char limit[48] = "";
    if (level->device > 0)
        snprintf(who, sizeof who, "The memory of cuda:%u", level->device - 1);
    if (level->memory.limit > 0)
        snprintf(limit, sizeof limit, " of %.0f MB", (double)level->memory.limit / 1e6);
    snprintf(reason->message, sizeof reason->message, "%s has reached %.0f MB%s.", who,
             (double)level->memory.used / 1e6, limit);
}

static bool is_due(int64_t *saved_ns, const struct sidetrace_flight *options)
{
    if (*saved_ns != 0 && monotonic_ns() - *saved_ns < options->cooldown_ns)
        return false;
    *saved_ns = monotonic_ns();
    return true;
}

bool memory_trigger_next(struct memory_trigger *state, const struct sidetrace_flight *options,
                         struct trigger *trigger)
{
    struct device_memory devices[MEMORY_DEVICES] = {0};
    int64_t failed_ns = state->failed_ns;
    live_blocks_read_devices(devices, &failed_ns);
    bool has_failed = failed_ns > state->failed_ns;
    state->failed_ns = MAX(state->failed_ns, failed_ns);
    if (has_failed && is_due(&state->saved_failure_ns, options)) {
        *trigger =
            (struct trigger){.reason = {FAILURE_TRIGGER, .message = "An allocation has failed."}};
        return true;
    }
    if (options->memory_bytes == 0 && options->memory_share == 0)
        return false;
    struct level level = find_level(options, devices);
    state->is_above &= level.of_trigger >= REARMS_AT;
    if (level.of_trigger < 1 || state->is_above || !is_due(&state->saved_level_ns, options))
        return false;
    state->is_above = true;
    *trigger = (struct trigger){.reason.trigger = "memory"};
    describe(&trigger->reason, &level);
    return true;
}
