#include "request/fields.h"

#include "journal/writer.h"
#include "model/activities.h"

#define DEFAULT_BUFFER_SIZE (32 * MIB)
#define DEFAULT_MAX_SIZE (4 * GIB)
enum { DEFAULT_SAMPLE_RATE = 1000 };

/* Far beyond real use, and small enough that sums of them do not overflow. */
#define MAX_STEPS (INT64_C(1) << 60)
#define LONGEST_NS (SECOND * 3600 * 24 * 366)
#define LATEST_NS (INT64_C(1) << 62)

#define AT(member) offsetof(struct sidetrace_request, member)

const struct field request_fields[] = {
    {"steps", FIELD_COUNT, AT(steps), 1, MAX_STEPS, .help = "record this many whole steps"},
    {"duration", FIELD_DURATION, AT(duration_ns), 1, LONGEST_NS,
     .help = "record for this long; with steps, whichever ends first"},
    {"start_step", FIELD_COUNT, AT(start_step), 0, MAX_STEPS, .help = "start at this step",
     .unset = SIDETRACE_UNSET},
    {"align", FIELD_COUNT, AT(align), 1, MAX_STEPS,
     .help = "start at the next step that is a multiple of this"},
    {"start_at", FIELD_WALL_TIME, AT(start_at_ns), 1, LATEST_NS,
     .help = "start at 14:30, 2027-01-31T14:30:00Z or a Unix time"},
    {"delay", FIELD_DURATION, AT(delay_ns), 0, LONGEST_NS, .help = "start after this long"},
    {"warmup_steps", FIELD_COUNT, AT(warmup_steps), 0, MAX_STEPS,
     .help = "first record this many steps and discard them"},
    {"warmup", FIELD_DURATION, AT(warmup_ns), 0, LONGEST_NS,
     .help = "first record for this long and discard it"},
    {"step_timeout", FIELD_DURATION, AT(step_timeout_ns), 1, LONGEST_NS,
     .help = "give up when no step ends for this long (30s or 10 steps)"},
    {"activities", FIELD_ACTIVITIES, AT(activities), 0, 0,
     .help = "cpu, gpu, all (default), cpu_op, user_annotation, ..."},
    {"shapes", FIELD_FLAG, AT(shapes), 0, 1,
     .help = "record the sizes, types and values of operators' inputs"},
    {"stacks", FIELD_FLAG, AT(stacks), 0, 1, .help = "record Python calls"},
    {"memory", FIELD_FLAG, AT(memory), 0, 1, .help = "record PyTorch's allocations"},
    {"flops", FIELD_FLAG, AT(flops), 0, 1, .help = "estimate operators' floating-point operations"},
    {"sample_rate", FIELD_RATE, AT(sample_rate), 1, MAX_SAMPLE_RATE,
     .help = "samples of Python's stacks a second (1000), or off"},
    {"output", FIELD_PATH, AT(output), 0, 0,
     .help = "a directory, or a .json, .json.gz, .pftrace, .xplane.pb or .sidetrace file"},
    {"buffer_size", FIELD_SIZE, AT(buffer_size), POOL_MIN_SIZE, POOL_MAX_SIZE,
     .help = "memory to record into (32MiB)"},
    {"max_size", FIELD_SIZE, AT(max_size), JOURNAL_MIN_SIZE, INT64_MAX / 2,
     .help = "largest journal (4GiB)"},
    {"last", FIELD_DURATION, AT(last_ns), 1, LONGEST_NS,
     .help = "take this much of the past from the flight recorder"},
    {"last_steps", FIELD_COUNT, AT(last_steps), 1, MAX_STEPS,
     .help = "take this many past steps from it"},
    {0},
};

const struct field_table request_table = {
    request_fields, "a request", sizeof(struct sidetrace_request), .min_size = AT(align),
    .how_to_make_one = "make the request with SIDETRACE_REQUEST or sidetrace_request_init"};

int request_set(struct sidetrace_request *request, const char *name, const char *value,
                struct error *error)
{
    return fields_set(&request_table, request, name, value, error);
}

bool request_starts_at_a_step(const struct sidetrace_request *request)
{
    return request->steps > 0 || request->start_step != SIDETRACE_UNSET || request->align > 0 ||
           request->warmup_steps > 0;
}

static int check_start(const struct sidetrace_request *request, struct error *error)
{
    const char *time = request->start_at_ns != 0 ? "start_at"
                       : request->delay_ns != 0  ? "delay"
                                                 : NULL;
    if (request->start_at_ns != 0 && request->delay_ns != 0)
        return error_set(error, -EINVAL,
                         "start_at: cannot be combined with delay; give one of them");
    if (request->start_step != SIDETRACE_UNSET && (time || request->align != 0))
        return error_set(error, -EINVAL, "start_step: cannot be combined with %s; give one of them",
                         time ? time : "align");
    return 0;
}

bool request_looks_back(const struct sidetrace_request *request)
{
    return request->last_ns != 0 || request->last_steps != 0;
}

static int check_look_back(const struct sidetrace_request *request, struct error *error)
{
    const char *name = request->last_ns != 0 ? "last" : "last_steps";
    for (const struct field *field = request_fields; field->name; field++) {
        bool goes_with_it = strcmp(field->name, name) == 0 || field->type == FIELD_PATH ||
                            field->offset == AT(max_size);
        if (!goes_with_it && field_is_set(field, request))
            return error_set(
                error, -EINVAL,
                "%s: cannot be combined with %s; the past is as the flight recorder kept it", name,
                field->name);
    }
    return 0;
}

int request_accept(struct sidetrace_request *accepted, const struct sidetrace_request *request,
                   struct error *error)
{
    if (fields_accept(&request_table, accepted, request, error) != 0 ||
        (request_looks_back(accepted) && check_look_back(accepted, error) != 0) ||
        check_start(accepted, error) != 0)
        return error->code;
    if (accepted->activities == 0)
        accepted->activities = SIDETRACE_ALL;
    if (accepted->stacks)
        accepted->activities |= SIDETRACE_PYTHON_FUNCTION;
    if (accepted->memory)
        accepted->activities |= SIDETRACE_CPU_INSTANT_EVENT;
    if (accepted->sample_rate == 0)
        accepted->sample_rate = DEFAULT_SAMPLE_RATE;
    if (accepted->buffer_size == 0)
        accepted->buffer_size = DEFAULT_BUFFER_SIZE;
    if (accepted->max_size == 0)
        accepted->max_size = DEFAULT_MAX_SIZE;
    return 0;
}

struct sidetrace_request request_details_of(const struct sidetrace_request *request)
{
    return SIDETRACE_REQUEST(.activities = request->activities, .buffer_size = request->buffer_size,
                             .max_size = request->max_size, .shapes = request->shapes,
                             .stacks = request->stacks, .memory = request->memory,
                             .flops = request->flops, .sample_rate = request->sample_rate);
}

static void emit_field(struct json_emitter *json, const struct sidetrace_request *request,
                       const struct field *field)
{
    if (field->type == FIELD_RATE && field_number(field, request) == SIDETRACE_OFF) {
        json_emit_string(json, field->name, "off");
        return;
    }
    if (field_is_numeric(field)) {
        bool is_time = field->type == FIELD_DURATION || field->type == FIELD_WALL_TIME;
        struct buffer *out = json_begin_value(json, field->name);
        buffer_add_byte(out, '"');
        buffer_add_fixed(out, field_number(field, request), is_time ? 9 : 0);
        buffer_add_byte(out, '"');
        return;
    }
    char activities[ACTIVITIES_LIST_SIZE];
    activities_format(request->activities, activities, sizeof activities);
    json_emit_string(json, field->name, field->type == FIELD_PATH ? request->output : activities);
}

void request_emit(struct json_emitter *json, const char *key,
                  const struct sidetrace_request *request)
{
    json_emit_object(json, key);
    for (const struct field *field = request_fields; field->name; field++)
        if (field_is_set(field, request))
            emit_field(json, request, field);
    json_end_object(json);
}

int sidetrace_request_set(struct sidetrace_request *request, const char *field, const char *value,
                          char *message, size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    struct sidetrace_request whole;
    if (!field || !value)
        error_set(&error, -EINVAL, "the field or value is NULL");
    else if (fields_import(&request_table, &whole, request, &error) == 0 &&
             request_set(&whole, field, value, &error) == 0)
        fields_export(&request_table, request, &whole, &error);
    return error_export(&error, message, message_size);
}

int sidetrace_request_check(const struct sidetrace_request *request, char *message,
                            size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    struct sidetrace_request accepted;
    request_accept(&accepted, request, &error);
    return error_export(&error, message, message_size);
}
