#include "analysis/labels.h"

static unsigned traits_of_span(struct text name, enum call_kind kind)
{
    static const struct {
        const char *prefix;
        unsigned traits;
    } rules[] = {
        {"autograd::engine::evaluate_function", TRAIT_BACKWARD_NODE},
        {"torch::autograd::", 0},
        {"Optimizer.step#", TRAIT_UPDATE},
        {"record_param_comms", TRAIT_COLLECTIVE},
        {"nccl:", TRAIT_COLLECTIVE},
        {"xccl:", TRAIT_COLLECTIVE},
        {"c10d::", TRAIT_COLLECTIVE | TRAIT_NAMESPACED},
        {"gloo:", TRAIT_RUNS_COLLECTIVE},
        {"mpi:", TRAIT_RUNS_COLLECTIVE},
    };
    for (size_t at = 0; at < COUNT_OF(rules); at++)
        if (text_starts(name, rules[at].prefix))
            return rules[at].traits;
    if (kind != CALL_OPERATOR || !text_contains(name, "::"))
        return 0;
    /* One that also multiplies matrices does more than communicate. */
    bool communicates = names_collective(name) && !text_contains(name, "matmul");
    return TRAIT_NAMESPACED | (text_starts(name, "aten::") ? TRAIT_ATEN : 0) |
           (operator_has_demand(name) ? TRAIT_HAS_DEMAND : 0) |
           (communicates ? TRAIT_COLLECTIVE : 0);
}

static unsigned traits_of_runtime_call(struct text name)
{
    if (text_contains(name, "Async"))
        return 0;
    if (text_contains(name, "Synchronize") || text_contains(name, "Memcpy") ||
        text_is(name, "urEventWait") || text_is(name, "urQueueFinish"))
        return TRAIT_SYNCHRONISES;
    return text_contains(name, "Free") ? TRAIT_FREES : 0;
}

static void classify(struct label *label)
{
    struct text name = *label->name;
    if (label->kind <= CALL_ANNOTATION) {
        label->traits = traits_of_span(name, label->kind);
    } else if (label->kind == CALL_VENDOR) {
        label->traits = traits_of_runtime_call(name);
    } else if (label->kind == CALL_DEVICE_WORK) {
        label->work_class = text_starts(*label->category, "gpu_mem") ? WORK_MEMORY
                            : label->message.name.length > 0         ? WORK_COMMUNICATION
                                                                     : kernel_class(name);
        label->traits = (text_contains(name, "Pageable") ? TRAIT_PAGEABLE : 0) |
                        (kernel_is_elementwise(name) ? TRAIT_ELEMENTWISE : 0);
    }
}

static struct text keep(struct labels *labels, struct text text)
{
    const struct text *kept = string_table_intern(&labels->strings, text);
    labels->key.failed |= !kept;
    return kept ? *kept : TEXT("");
}

/* Of a string or a list. */
static struct text text_or_json(const struct trace_event *event, const char *key)
{
    struct text text = event_text(event, key);
    return text.length > 0 ? text : event_json(event, key);
}

static struct message read_message(struct labels *labels, const struct trace_event *event)
{
    int64_t elements =
        MAX(event_integer(event, "In msg nelems", 0), event_integer(event, "Out msg nelems", 0));
    int64_t size = number_type_named(event_text(event, "dtype")).size;
    return (struct message){keep(labels, event_text(event, "Collective name")),
                            keep(labels, event_text(event, "Process Group Name")),
                            keep(labels, event_text(event, "Process Group Description")),
                            keep(labels, text_or_json(event, "Process Group Ranks")),
                            event_integer(event, "Group size", 0),
                            elements > 0 ? MIN(elements, INT64_MAX / 8) * size : 0};
}

static uint32_t add_label(struct labels *labels, const struct trace_event *event,
                          enum call_kind kind)
{
    struct string_table *strings = &labels->strings;
    struct label *label = labels->all.count < NO_LABEL ? ARRAY_PUSH(&labels->all) : NULL;
    if (!label)
        return NO_LABEL;
    *label = (struct label){
        kind,
        .name = string_table_intern(strings, event->name),
        .category = string_table_intern(strings, event->category),
        .shapes = string_table_intern(strings, labels->keeps_shapes ? event_json(event, SHAPES_KEY)
                                                                    : TEXT("")),
        .module = kind == CALL_XLA_OP
                      ? string_table_intern(strings, event_text(event, HLO_MODULE_KEY))
                      : NULL,
        .name_key = hash_text(event->name),
        .message = read_message(labels, event)};
    if (!label->name || !label->category || !label->shapes || labels->key.failed ||
        (kind == CALL_XLA_OP && !label->module)) {
        labels->all.count--;
        return NO_LABEL;
    }
    classify(label);
    labels->has_operators |= kind == CALL_OPERATOR;
    if (labels->keeps_demands && kind == CALL_OPERATOR)
        label->demand = event_json(event, SHAPES_KEY).length > 0
                            ? demand_of_operator(event)
                            : (struct demand){.flops = MAX(event_integer(event, "flops", 0), 0)};
    if (labels->keeps_demands && (label->traits & (TRAIT_COLLECTIVE | TRAIT_RUNS_COLLECTIVE)) &&
        kind == CALL_ANNOTATION)
        label->message.bytes = first_input_bytes(event);
    return (uint32_t)(labels->all.count - 1);
}

static uint32_t take_keyed(struct labels *labels, const struct trace_event *event,
                           enum call_kind kind, uint64_t scope, struct text key)
{
    int64_t *position = string_table_value(&labels->positions, scope, key);
    if (position && *position == 0)
        *position = (uint32_t)(add_label(labels, event, kind) + 1);
    return position ? (uint32_t)(*position - 1) : NO_LABEL;
}

static void add_to_key(struct buffer *key, const struct trace_event *event,
                       const char *const *wanted)
{
    for (const char *const *name = wanted; *name; name++) {
        for (const struct trace_arg *arg = event->args; arg < event->args + event->arg_count;
             arg++) {
            if (arg->key.length == 0 || *arg->key.bytes != **name || !text_is(arg->key, *name))
                continue;
            buffer_add(key, (const void *)name, sizeof *name);
            if (arg->type == SIDETRACE_ARG_TEXT || arg->type == SIDETRACE_ARG_JSON)
                buffer_add(key, arg->text.bytes, arg->text.length);
            else
                buffer_add(key, &arg->integer, sizeof arg->integer);
        }
    }
}

/* Adds the arguments that tell it from others of its name. */
static void add_details(struct labels *labels, const struct trace_event *event,
                        const struct label *plain)
{
    static const char *const messages[] = {MESSAGE_ARGS, NULL};
    static const char *const demands[] = {DEMAND_ARGS, NULL};
    static const char *const shapes[] = {SHAPES_KEY, NULL};
    static const char *const flops[] = {"flops", NULL};
    static const char *const modules[] = {HLO_MODULE_KEY, NULL};
    bool communicates = plain->traits & (TRAIT_COLLECTIVE | TRAIT_RUNS_COLLECTIVE);
    if (communicates || (plain->kind == CALL_DEVICE_WORK && event->arg_count > 1))
        add_to_key(&labels->key, event, messages);
    if (labels->keeps_demands && (communicates || (plain->traits & TRAIT_HAS_DEMAND)))
        add_to_key(&labels->key, event, demands);
    else if (labels->keeps_demands)
        add_to_key(&labels->key, event, flops);
    if (labels->keeps_shapes)
        add_to_key(&labels->key, event, shapes);
    if (plain->kind == CALL_XLA_OP)
        add_to_key(&labels->key, event, modules);
}

/* It reads only the end of the name, since a kernel's can have thousands of bytes. */
static uint32_t *place_among_recent(struct labels *labels, struct text name)
{
    uint64_t tail = 0;
    if (name.length >= sizeof tail)
        memcpy(&tail, name.bytes + name.length - sizeof tail, sizeof tail);
    uint64_t middle = name.length > 0 ? (unsigned char)name.bytes[name.length / 2] : 0;
    return &labels->recent[hash_add(tail, (int64_t)(name.length << 8 | middle)) %
                           COUNT_OF(labels->recent)];
}

/* The label that its name alone gives. */
static uint32_t take_plain(struct labels *labels, const struct trace_event *event,
                           enum call_kind kind)
{
    bool has_own_category = kind == CALL_FOREIGN || kind == CALL_OTHER;
    uint32_t *recent = place_among_recent(labels, event->name);
    const struct label *label = *recent > 0 ? &labels->all.items[*recent - 1] : NULL;
    if (label && !has_own_category && label->kind == kind && text_equals(*label->name, event->name))
        return *recent - 1;
    struct trace_event bare = {.category = event->category, .name = event->name};
    uint64_t scope = has_own_category ? hash_text(event->category) | UINT64_C(1) << 63 : kind;
    *recent = take_keyed(labels, &bare, kind, scope, event->name) + 1;
    return *recent - 1;
}

uint32_t labels_take(struct labels *labels, const struct trace_event *event, enum call_kind kind)
{
    uint32_t plain = take_plain(labels, event, kind);
    if (plain == NO_LABEL || event->arg_count == 0)
        return plain;
    labels->key.length = 0;
    add_details(labels, event, &labels->all.items[plain]);
    if (labels->key.length == 0)
        return plain;
    return take_keyed(labels, event, kind, (plain + UINT64_C(1)) << 8, buffer_text(&labels->key));
}

void labels_free(struct labels *labels)
{
    free(labels->all.items);
    string_table_free(&labels->strings);
    string_table_free(&labels->positions);
    buffer_free(&labels->key);
}
