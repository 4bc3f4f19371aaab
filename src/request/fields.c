#include "request/fields.h"

#include <inttypes.h>
#include <limits.h>

#include "base/escape.h"
#include "journal/writer.h"
#include "model/activities.h"
#include "request/units.h"

#define DEFAULT_BUFFER_SIZE (32 * MIB)
#define DEFAULT_MAX_SIZE (4 * GIB)

/* Far beyond real use, and small enough that sums of them do not overflow. */
#define MAX_STEPS (INT64_C(1) << 60)
#define LONGEST_NS (SECOND * 3600 * 24 * 366)
#define LATEST_NS (INT64_C(1) << 62)

#define AT(member) offsetof(struct sidetrace_request, member)

const struct request_field request_fields[] = {
    {"steps", FIELD_COUNT, AT(steps), 1, MAX_STEPS, "record this many whole steps"},
    {"duration", FIELD_DURATION, AT(duration_ns), 1, LONGEST_NS,
     "record for this long; with steps, whichever ends first"},
    {"start_step", FIELD_COUNT, AT(start_step), 0, MAX_STEPS, "start at this step"},
    {"align", FIELD_COUNT, AT(align), 1, MAX_STEPS,
     "start at the next step that is a multiple of this"},
    {"start_at", FIELD_WALL_TIME, AT(start_at_ns), 1, LATEST_NS,
     "start at 14:30, 2027-01-31T14:30:00Z or a Unix time"},
    {"delay", FIELD_DURATION, AT(delay_ns), 0, LONGEST_NS, "start after this long"},
    {"warmup_steps", FIELD_COUNT, AT(warmup_steps), 0, MAX_STEPS,
     "first record this many steps and discard them"},
    {"warmup", FIELD_DURATION, AT(warmup_ns), 0, LONGEST_NS,
     "first record for this long and discard it"},
    {"step_timeout", FIELD_DURATION, AT(step_timeout_ns), 1, LONGEST_NS,
     "give up when no step ends for this long (30s or 10 steps)"},
    {"activities", FIELD_ACTIVITIES, AT(activities), 0, 0,
     "cpu, gpu, all (default), cpu_op, user_annotation, ..."},
    {"shapes", FIELD_FLAG, AT(shapes), 0, 1,
     "record the sizes, types and values of operators' inputs"},
    {"stacks", FIELD_FLAG, AT(stacks), 0, 1, "record Python calls"},
    {"memory", FIELD_FLAG, AT(memory), 0, 1, "record PyTorch's allocations"},
    {"flops", FIELD_FLAG, AT(flops), 0, 1, "estimate operators' floating-point operations"},
    {"output", FIELD_PATH, AT(output), 0, 0,
     "a directory, or a .json, .json.gz, .pftrace, .xplane.pb or .sidetrace file"},
    {"buffer_size", FIELD_SIZE, AT(buffer_size), POOL_MIN_SIZE, POOL_MAX_SIZE,
     "memory to record into (32MiB)"},
    {"max_size", FIELD_SIZE, AT(max_size), JOURNAL_MIN_SIZE, INT64_MAX / 2,
     "largest journal (4GiB)"},
    {"last", FIELD_DURATION, AT(last_ns), 1, LONGEST_NS,
     "take this much of the past from the flight recorder"},
    {"last_steps", FIELD_COUNT, AT(last_steps), 1, MAX_STEPS, "take this many past steps from it"},
    {0},
};

static const struct {
    int (*parse)(const char *text, int64_t *value);
    const char *expected;
    const char *unit;
} numeric_types[] = {
    [FIELD_FLAG] = {parse_flag, "true or false", ""},
    [FIELD_COUNT] = {parse_count, "a whole number", ""},
    [FIELD_DURATION] = {parse_duration,
                        "a time such as 500ms or 2s, with the unit ns, us, ms, s, m or h", " ns"},
    [FIELD_WALL_TIME] = {parse_wall_time,
                         "a time such as 14:30, 2027-01-31T14:30:00Z or Unix seconds",
                         " ns since 1970"},
    [FIELD_SIZE] = {parse_size, "a size such as 64MB, with the unit B, KB, MB, GB, KiB, MiB or GiB",
                    " bytes"},
};

static bool is_numeric(const struct request_field *field)
{
    return field->type < COUNT_OF(numeric_types);
}

static int64_t number_in(const struct sidetrace_request *request, const struct request_field *field)
{
    return *(const int64_t *)((const char *)request + field->offset);
}

static bool is_set(const struct sidetrace_request *request, const struct request_field *field)
{
    if (!is_numeric(field))
        return field->type == FIELD_PATH ? request->output != NULL : request->activities != 0;
    return number_in(request, field) != (field->offset == AT(start_step) ? SIDETRACE_UNSET : 0);
}

static int check_range(const struct request_field *field, int64_t value, struct error *error)
{
    const char *unit = numeric_types[field->type].unit;
    if (value < 0)
        return error_set(error, -EINVAL, "%s: must not be negative, but is %" PRId64 "%s",
                         field->name, value, unit);
    if (value < field->least)
        return error_set(error, -EINVAL, "%s: must be at least %" PRId64 "%s, but is %" PRId64,
                         field->name, field->least, unit, value);
    if (value > field->most)
        return error_set(error, -EINVAL, "%s: must be at most %" PRId64 "%s, but is %" PRId64,
                         field->name, field->most, unit, value);
    return 0;
}

static int set_number(struct sidetrace_request *request, const struct request_field *field,
                      const char *text, struct error *error)
{
    int64_t value;
    int err = numeric_types[field->type].parse(text, &value);
    if (err == -ERANGE)
        return error_set(error, -EINVAL, "%s: '%.64s' is out of range", field->name, text);
    if (err)
        return error_set(error, -EINVAL, "%s: '%.64s' is not %s", field->name, text,
                         numeric_types[field->type].expected);
    if (value < 0)
        return error_set(error, -EINVAL, "%s: must not be negative, but is %.64s", field->name,
                         text);
    err = check_range(field, value, error);
    if (err == 0)
        *(int64_t *)((char *)request + field->offset) = value;
    return err;
}

static int check_output(const char *output, struct error *error)
{
    if (output[0] == '\0')
        return error_set(error, -EINVAL, "output: the path is empty");
    if (strnlen(output, PATH_MAX) == PATH_MAX)
        return error_set(error, -EINVAL, "output: the path is longer than %d bytes", PATH_MAX - 1);
    return 0;
}

int request_set(struct sidetrace_request *request, const char *name, const char *value,
                struct error *error)
{
    for (const struct request_field *field = request_fields; field->name; field++) {
        if (strcmp(field->name, name) != 0)
            continue;
        if (is_numeric(field))
            return set_number(request, field, value, error);
        if (field->type == FIELD_ACTIVITIES)
            return activities_parse(text_of(value), &request->activities, error);
        int err = check_output(value, error);
        if (err == 0)
            request->output = value;
        return err;
    }
    return error_set(error, -EINVAL, "%.64s: no such field in a request", name);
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
    for (const struct request_field *field = request_fields; field->name; field++) {
        bool goes_with_it = strcmp(field->name, name) == 0 || field->type == FIELD_PATH ||
                            field->offset == AT(max_size);
        if (!goes_with_it && is_set(request, field))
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
    if (!request || request->size < AT(align) || request->size > 64 * KIB)
        return error_set(
            error, -EINVAL,
            "size: not set; make the request with SIDETRACE_REQUEST or sidetrace_request_init");
    if (!copy_sized(accepted, sizeof *accepted, request, request->size))
        return error_set(error, -EINVAL,
                         "size: the request uses fields that sidetrace " SIDETRACE_VERSION
                         " does not have");
    accepted->size = sizeof *accepted;
    for (const struct request_field *field = request_fields; field->name; field++)
        if (is_numeric(field) && is_set(accepted, field) &&
            check_range(field, number_in(accepted, field), error))
            return error->code;
    if (accepted->activities & ~SIDETRACE_ALL)
        return error_set(error, -EINVAL, "activities: unknown bits 0x%" PRIx64,
                         accepted->activities & ~SIDETRACE_ALL);
    if (request_looks_back(accepted) && check_look_back(accepted, error))
        return error->code;
    if (check_start(accepted, error) || (accepted->output && check_output(accepted->output, error)))
        return error->code;
    if (accepted->activities == 0)
        accepted->activities = SIDETRACE_ALL;
    if (accepted->stacks)
        accepted->activities |= SIDETRACE_PYTHON_FUNCTION;
    if (accepted->memory)
        accepted->activities |= SIDETRACE_CPU_INSTANT_EVENT;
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
                             .flops = request->flops);
}

static void add_value(struct buffer *out, const struct sidetrace_request *request,
                      const struct request_field *field)
{
    if (is_numeric(field)) {
        buffer_add_byte(out, '"');
        buffer_add_fixed(out, number_in(request, field),
                         field->type == FIELD_DURATION || field->type == FIELD_WALL_TIME ? 9 : 0);
        buffer_add_byte(out, '"');
        return;
    }
    char activities[ACTIVITIES_LIST_SIZE];
    activities_format(request->activities, activities, sizeof activities);
    json_add_bytes(out, text_of(field->type == FIELD_PATH ? request->output : activities));
}

void request_add_json(struct buffer *out, const struct sidetrace_request *request)
{
    const char *separator = "";
    buffer_add_byte(out, '{');
    for (const struct request_field *field = request_fields; field->name; field++) {
        if (!is_set(request, field))
            continue;
        buffer_printf(out, "%s\"%s\": ", separator, field->name);
        add_value(out, request, field);
        separator = ", ";
    }
    buffer_add_byte(out, '}');
}

int sidetrace_request_set(struct sidetrace_request *request, const char *field, const char *value,
                          char *message, size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    if (!request || request->size < sizeof *request || !field || !value)
        error_set(&error, -EINVAL, "the request is not initialised, or the field or value is NULL");
    else
        request_set(request, field, value, &error);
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
