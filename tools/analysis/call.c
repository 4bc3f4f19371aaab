#include "analysis/call.h"

#include "base/number.h"
#include "model/memory.h"

const char *const call_args[] = {SHAPES_KEY, BYTES_KEY, DEVICE_TYPE_KEY, THREAD_KEY, SEQUENCE_KEY,
                                 "flops",    NULL};

const char *call_kind_name(enum call_kind kind)
{
    static const char *const names[] = {
        [CALL_OPERATOR] = "cpu_op",
        [CALL_ANNOTATION] = "user_annotation",
        [CALL_STEP] = "step",
        [CALL_VENDOR] = "cuda_runtime",
        [CALL_PYTHON] = "python_function",
        [CALL_MEMORY] = "memory",
        [CALL_DEVICE_WORK] = "device_work",
        [CALL_DEVICE_ANNOTATION] = "gpu_user_annotation",
        [CALL_XLA_OP] = XLA_OP_CATEGORY,
        [CALL_XLA_HOST] = XLA_HOST_CATEGORY,
        [CALL_FOREIGN] = "other",
        [CALL_OTHER] = "other",
        [CALL_SAMPLE] = SAMPLE_CATEGORY,
        [CALL_GC] = "gc",
    };
    return names[kind];
}

bool read_step_number(struct text name, int64_t *number)
{
    size_t prefix = strlen(STEP_NAME_PREFIX);
    return text_starts(name, STEP_NAME_PREFIX) &&
           number_scaled((struct text){name.bytes + prefix, name.length - prefix}, 1, number) == 0;
}

static enum call_kind kind_of_category(struct text category)
{
#define KIND(category, kind)                   \
    {                                          \
        {category, sizeof(category) - 1}, kind \
    }
    static const struct {
        struct text category;
        enum call_kind kind;
    } kinds[] = {
        KIND("cpu_op", CALL_OPERATOR),
        KIND("cuda_runtime", CALL_VENDOR),
        KIND("kernel", CALL_DEVICE_WORK),
        KIND("user_annotation", CALL_ANNOTATION),
        KIND("python_function", CALL_PYTHON),
        KIND(SAMPLE_CATEGORY, CALL_SAMPLE),
        KIND("cuda_driver", CALL_VENDOR),
        KIND("gpu_memcpy", CALL_DEVICE_WORK),
        KIND("gpu_memset", CALL_DEVICE_WORK),
        KIND("gpu_user_annotation", CALL_DEVICE_ANNOTATION),
        KIND("gc", CALL_GC),
        KIND(XLA_OP_CATEGORY, CALL_XLA_OP),
        KIND(XLA_HOST_CATEGORY, CALL_XLA_HOST),
        /* These repeat the time of other spans, or frame them. */
        KIND(XLA_RUNTIME_CATEGORY, CALL_OTHER),
        KIND(XLA_PYTHON_CATEGORY, CALL_OTHER),
        KIND("cuda_sync", CALL_OTHER),
        KIND("overhead", CALL_OTHER),
        KIND("paused", CALL_OTHER),
        KIND("Trace", CALL_OTHER),
        /* Kineto's for other accelerators. */
        KIND("xpu_runtime", CALL_VENDOR),
        KIND("xpu_driver", CALL_VENDOR),
        KIND("mtia_runtime", CALL_VENDOR),
        KIND("glow_runtime", CALL_VENDOR),
        KIND("privateuse1_runtime", CALL_VENDOR),
        KIND("privateuse1_driver", CALL_VENDOR),
        KIND("mtia_ccp_events", CALL_DEVICE_WORK),
    };
#undef KIND
    for (size_t at = 0; at < COUNT_OF(kinds); at++)
        if (text_equals(category, kinds[at].category))
            return kinds[at].kind;
    return CALL_FOREIGN;
}

enum call_kind call_kind_of(const struct trace_event *event)
{
    if (event->kind != EVENT_SPAN)
        return event->kind == EVENT_INSTANT && text_is(event->name, MEMORY_EVENT) ? CALL_MEMORY
                                                                                  : CALL_OTHER;
    enum call_kind kind = kind_of_category(event->category);
    bool may_be_step = kind <= CALL_ANNOTATION || kind == CALL_FOREIGN;
    return may_be_step && read_step_number(event->name, &(int64_t){0}) ? CALL_STEP : kind;
}

static struct cost usage_of(const struct trace_event *event, enum call_kind kind)
{
    if (kind == CALL_DEVICE_WORK || kind == CALL_DEVICE_ANNOTATION)
        return (struct cost){.device_ns = event->duration_ns};
    if (kind != CALL_MEMORY)
        return (struct cost){.time_ns = event->duration_ns};
    int64_t bytes = event_integer(event, BYTES_KEY, 0);
    return event_integer(event, DEVICE_TYPE_KEY, 0) == 0 ? (struct cost){.bytes = bytes}
                                                         : (struct cost){.device_bytes = bytes};
}

bool call_from_event(struct call *call, const struct trace_event *event,
                     struct string_table *strings, bool keeps_shapes)
{
    enum call_kind kind = call_kind_of(event);
    const struct trace_arg *shapes =
        keeps_shapes ? event_find_arg(event, SHAPES_KEY, SIDETRACE_ARG_JSON) : NULL;
    *call = (struct call){
        .kind = kind,
        .is_backward = event_integer(event, THREAD_KEY, 0) > 0,
        .name =
            string_table_intern(strings, text_starts(event->name, STEP_NAME_PREFIX) &&
                                                 kind != CALL_OPERATOR && kind != CALL_ANNOTATION
                                             ? TEXT("ProfilerStep*")
                                             : event->name),
        .shapes = string_table_intern(strings, shapes ? shapes->text : TEXT("")),
        .pid = event->pid,
        .tid = event->tid,
        .start_ns = event->start_ns,
        .id = event->id,
        .sequence = event_integer(event, SEQUENCE_KEY, SIDETRACE_UNSET),
        .flops = event_integer(event, "flops", 0),
        .total = usage_of(event, kind),
    };
    call->self = call->total;
    return call->name && call->shapes;
}

void cost_add(struct cost *sum, struct cost more)
{
    sum->time_ns = saturating_add(sum->time_ns, more.time_ns);
    sum->device_ns = saturating_add(sum->device_ns, more.device_ns);
    sum->bytes = saturating_add(sum->bytes, more.bytes);
    sum->device_bytes = saturating_add(sum->device_bytes, more.device_bytes);
}
