#include "xspace/categories.h"

static void add_arg(struct trace_event *event, struct xspace_args *args, struct trace_arg arg)
{
    args->items[args->count++] = arg;
    event->arg_count = args->count;
}

static void add_integer(struct trace_event *event, struct xspace_args *args, const char *key,
                        int64_t value)
{
    if (!event_find_arg(event, key, SIDETRACE_ARG_INT))
        add_arg(event, args, (struct trace_arg){text_of(key), SIDETRACE_ARG_INT, {value}});
}

/* Undoes what the writer did to fit an event into stats. False if it was not written by it. */
static bool restore(struct trace_event *event, struct xspace_args *args)
{
    event->category = event_text(event, CATEGORY_STAT);
    if (event->category.length == 0)
        return false;
    event->id = event_integer(event, "External id", 0);
    event->is_clipped = event_integer(event, "clipped", 0) != 0;
    event->is_unfinished = event_integer(event, "unfinished", 0) != 0;
    static const char *const added[] = {CATEGORY_STAT, "External id", "clipped", "unfinished"};
    static const char *const links[] = {"_pt", "_p", "_ct", "_c"};
    bool keeps_links = text_is(event->category, XLA_OP_CATEGORY) ||
                       text_is(event->category, XLA_RUNTIME_CATEGORY) ||
                       text_contains(event->name, "::Await");
    bool is_step = text_starts(event->name, STEP_NAME_PREFIX);
    size_t kept = 0;
    for (size_t at = 0; at < args->count; at++) {
        struct trace_arg arg = args->items[at];
        bool is_added =
            is_step && (text_is(arg.key, STEP_ROOT_KEY) || text_is(arg.key, "step_num"));
        for (size_t key = 0; key < COUNT_OF(added); key++)
            is_added |=
                text_is(arg.key, added[key]) || (!keeps_links && text_is(arg.key, links[key]));
        if (arg.type == SIDETRACE_ARG_TEXT && text_starts(arg.text, "["))
            arg.type = SIDETRACE_ARG_JSON; /* writers take it as text unless it is */
        else if (arg.type == SIDETRACE_ARG_INT && text_is(arg.key, HOLDS_GIL_KEY))
            arg.type = SIDETRACE_ARG_BOOL;
        if (!is_added)
            args->items[kept++] = arg;
    }
    event->arg_count = args->count = kept;
    return true;
}

static bool has_text(const struct trace_event *event, const char *key)
{
    return event_find_arg(event, key, SIDETRACE_ARG_TEXT) != NULL;
}

static struct text on_host(const struct xspace_origin *origin, const struct trace_event *event)
{
    if (event_integer(event, "correlation", 0) != 0)
        return TEXT("cuda_runtime");
    if (has_text(event, HLO_OP_KEY))
        return TEXT(XLA_OP_CATEGORY);
    if (text_starts(event->name, "$"))
        return TEXT(XLA_PYTHON_CATEGORY);
    if (is_xla_thread(origin->line) || text_starts(event->name, "end: ") ||
        text_starts(event->name, "ThreadpoolListener::"))
        return TEXT(XLA_RUNTIME_CATEGORY);
    return event_integer(event, STEP_ROOT_KEY, 0) == 1 ? TEXT("user_annotation")
                                                       : TEXT(XLA_HOST_CATEGORY);
}

/* The lines that XProf derives from the streams repeat their time. */
static struct text on_gpu(const struct xspace_origin *origin, struct trace_event *event,
                          struct xspace_args *args)
{
    if (!text_starts(text_of(origin->line->name), "Stream"))
        return TEXT(XLA_RUNTIME_CATEGORY);
    add_integer(event, args, "device", origin->device);
    add_integer(event, args, "stream", origin->line->id);
    return has_text(event, "memcpy_details")   ? TEXT("gpu_memcpy")
           : has_text(event, "memset_details") ? TEXT("gpu_memset")
                                               : TEXT("kernel");
}

static struct text on_tpu(const struct xspace_origin *origin, const struct xspace_event *from,
                          struct trace_event *event, struct xspace_args *args)
{
    if (from->metadata->title.length > 0) /* the name is the whole instruction */
        event->name = from->metadata->title;
    if (strcmp(origin->line->name, "XLA Ops") != 0)
        return TEXT(XLA_RUNTIME_CATEGORY);
    struct text module = xspace_module_name(origin->plane, event_integer(event, "program_id", 0));
    if (module.length > 0 && !has_text(event, HLO_MODULE_KEY))
        add_arg(event, args,
                (struct trace_arg){TEXT(HLO_MODULE_KEY), SIDETRACE_ARG_TEXT, {.text = module}});
    return TEXT(XLA_OP_CATEGORY);
}

void xspace_describe(const struct xspace_origin *origin, const struct xspace_event *from,
                     struct trace_event *event, struct xspace_args *args)
{
    xspace_event_args(origin->plane, from, args);
    *event = (struct trace_event){.name = from->metadata->name,
                                  .self_ns = SIDETRACE_UNSET,
                                  .args = args->items,
                                  .arg_count = args->count};
    if (!origin->is_by_sidetrace || !restore(event, args)) {
        int64_t correlation = event_integer(event, "correlation_id", 0);
        if (correlation != 0)
            add_integer(event, args, "correlation", correlation);
        event->category = origin->kind == PLANE_HOST  ? on_host(origin, event)
                          : origin->kind == PLANE_GPU ? on_gpu(origin, event, args)
                          : origin->kind == PLANE_TPU ? on_tpu(origin, from, event, args)
                                                      : TEXT(XLA_RUNTIME_CATEGORY);
    }
    bool is_work = origin->kind != PLANE_HOST || text_is(event->category, XLA_OP_CATEGORY) ||
                   text_is(event->category, "cpu_op");
    event->kind = from->duration_ns > 0 || is_work ? EVENT_SPAN : EVENT_INSTANT;
}
