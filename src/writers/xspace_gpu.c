/* Translates Kineto's arguments of GPU events into XProf's. */
#include "writers/xspace.h"

struct translation {
    const char *kineto;
    const char *xprof;
};

static const struct translation properties[] = {
    {"numSms", "core_count"},
    {"totalGlobalMem", "memory_size"},
    {"computeMajor", "compute_cap_major"},
    {"computeMinor", "compute_cap_minor"},
};

/* Only the sum of static and dynamic shared memory is recorded. */
static const struct translation details[] = {
    {"registers per thread", "regs"},
    {"shared memory", "static_shared"},
    {"grid", "grid"},
    {"block", "block"},
    {"est. achieved occupancy %", "occ_pct"},
    {"bytes", "num_bytes"},
};

static struct trace_arg text_stat(const char *key, struct text text)
{
    return (struct trace_arg){text_of(key), SIDETRACE_ARG_TEXT, {.text = text}};
}

static size_t translate(const struct trace_event *event, struct translation names,
                        struct trace_arg *stat)
{
    const struct trace_arg *arg = event_find_arg(event, names.kineto, SIDETRACE_ARG_INT);
    if (arg)
        *stat = (struct trace_arg){text_of(names.xprof), SIDETRACE_ARG_INT, {arg->integer}};
    return arg != NULL;
}

static size_t device_stats(const struct trace_event *device, struct trace_arg *stats)
{
    bool is_amd = text_starts(device->name, "AMD") || text_starts(device->name, "gfx");
    size_t count = 0;
    stats[count++] = text_stat("device_vendor", text_of(is_amd ? "AMD" : "Nvidia"));
    stats[count++] = text_stat("gpu_device_name", device->name);
    for (size_t at = 0; at < COUNT_OF(properties); at++)
        count += translate(device, properties[at], &stats[count]);
    return count;
}

static struct text details_of(const struct trace_event *work, struct buffer *out)
{
    out->length = 0;
    for (const struct translation *names = details; names < details + COUNT_OF(details); names++) {
        const struct trace_arg *number = event_find_arg(work, names->kineto, SIDETRACE_ARG_INT);
        const struct trace_arg *list = event_find_arg(work, names->kineto, SIDETRACE_ARG_JSON);
        if (!number && (!list || list->text.length < 2))
            continue;
        if (out->length > 0)
            buffer_add_byte(out, ' ');
        buffer_add_string(out, names->xprof);
        buffer_add_byte(out, ':');
        if (number)
            buffer_add_integer(out, number->integer);
        else
            buffer_add(out, list->text.bytes + 1, list->text.length - 2); /* without brackets */
    }
    return buffer_text(out);
}

size_t xspace_gpu_stats(const struct trace_event *event, struct trace_arg stats[MAX_GPU_STATS],
                        struct buffer *room)
{
    if (event->kind == EVENT_DEVICE)
        return device_stats(event, stats);
    struct text category = event->category;
    const char *details_key = text_is(category, "kernel")       ? "kernel_details"
                              : text_is(category, "gpu_memcpy") ? "memcpy_details"
                              : text_is(category, "gpu_memset") ? "memset_details"
                                                                : NULL;
    /* A wait gets no correlation_id, or XProf would count it as the device's work. */
    if (!details_key && !text_is(category, "cuda_runtime") && !text_is(category, "cuda_driver"))
        return 0;
    size_t count = translate(event, (struct translation){"correlation", "correlation_id"}, stats);
    if (details_key)
        stats[count++] = text_stat(details_key, details_of(event, room));
    return count;
}
