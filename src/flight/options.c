#include "flight/options.h"

#include <stdlib.h>

#include "base/number.h"
#include "request/fields.h"
#include "request/units.h"
#include "ring/ring.h"
#include "writers/format.h"

#define LONGEST_NS (SECOND * 3600 * 24 * 366)
enum { FACTOR_SCALE = 1000 };

static int set_slow_step(void *flight, const char *value, struct error *error)
{
    struct sidetrace_flight *options = flight;
    int64_t number = 0;
    bool is_factor = ends_with(value, "x");
    int err = is_factor
                  ? number_scaled((struct text){value, strlen(value) - 1}, FACTOR_SCALE, &number)
                  : parse_duration(value, &number);
    if (err || number <= (is_factor ? FACTOR_SCALE : 0))
        return error_set(
            error, -EINVAL,
            "on_slow_step: '%.64s' is neither a factor above 1, such as 3x, nor a time "
            "such as 2s",
            value);
    options->slow_step_factor = is_factor ? (double)number / FACTOR_SCALE : 0;
    options->slow_step_ns = is_factor ? 0 : number;
    return 0;
}

/* A cooldown of 0 would stand for the default. */
static int set_cooldown(void *options, const char *value, struct error *error)
{
    int64_t time_ns;
    if (parse_duration(value, &time_ns) != 0 || time_ns < 0)
        return error_set(error, -EINVAL, "cooldown: '%.64s' is not a time such as 60s", value);
    ((struct sidetrace_flight *)options)->cooldown_ns = MAX(time_ns, 1);
    return 0;
}

static int set_memory_level(void *flight, const char *value, struct error *error)
{
    struct sidetrace_flight *options = flight;
    int64_t number = 0;
    bool is_share = ends_with(value, "%");
    int err = is_share
                  ? number_scaled((struct text){value, strlen(value) - 1}, FACTOR_SCALE, &number)
                  : parse_size(value, &number);
    if (err || (is_share ? number <= 0 || number > 100L * FACTOR_SCALE : number < MIB))
        return error_set(error, -EINVAL,
                         "on_memory: '%.64s' is neither a part of the limit, such as 90%%, nor a "
                         "size such as 30GB",
                         value);
    options->memory_share = is_share ? (double)number / FACTOR_SCALE / 100 : 0;
    options->memory_bytes = is_share ? 0 : number;
    return 0;
}

#define AT(member) offsetof(struct sidetrace_flight, member)
#define RUN_FLAG(name, suffix) .flag = (name), .variable = FLIGHT_VARIABLE suffix

const struct field flight_fields[] = {
    {"on_slow_step", FIELD_DURATION, AT(slow_step_ns), 1, LONGEST_NS,
     "save a step that takes 3x the median, or 2s", RUN_FLAG("--on-slow-step", "_ON_SLOW_STEP"),
     .set = set_slow_step},
    {"on_hang", FIELD_DURATION, AT(hang_ns), 1, LONGEST_NS,
     "save the ring when no step ends for this long", RUN_FLAG("--on-hang", "_ON_HANG")},
    {"on_memory", FIELD_SIZE, AT(memory_bytes), MIB, INT64_MAX,
     "save when memory reaches 90% of its limit, or 30GB", RUN_FLAG("--on-memory", "_ON_MEMORY"),
     .set = set_memory_level},
    {"memory", FIELD_FLAG, AT(memory), 0, INT64_MAX, "(no value) keep who holds PyTorch's memory",
     RUN_FLAG("--flight-memory", "_MEMORY")},
    {"ring_size", FIELD_SIZE, AT(ring_size), RING_MIN_SIZE, POOL_MAX_SIZE, "of the ring (64MiB)",
     RUN_FLAG("--flight-size", "_SIZE")},
    {"activities", FIELD_ACTIVITIES, AT(activities), 0, 0,
     "what it records (cpu_op,user_annotation)", RUN_FLAG("--flight-activities", "_ACTIVITIES")},
    {"shapes", FIELD_FLAG, AT(shapes), 0, INT64_MAX, "true: also operators' inputs",
     RUN_FLAG("--flight-shapes", "_SHAPES")},
    {"sample_rate", FIELD_RATE, AT(sample_rate), 1, MAX_SAMPLE_RATE,
     "samples of Python's stacks a second (100), or off",
     RUN_FLAG("--flight-sample-rate", "_SAMPLE_RATE")},
    {"output", FIELD_PATH, AT(output), 0, 0, "the directory for snapshots (this one)",
     RUN_FLAG("--flight-output", "_OUTPUT")},
    {"cooldown", FIELD_DURATION, AT(cooldown_ns), 1, LONGEST_NS,
     "between two snapshots of slow steps or of memory (60s)",
     RUN_FLAG("--flight-cooldown", "_COOLDOWN"), .set = set_cooldown},
    {"max_files", FIELD_COUNT, AT(max_files), 1, INT64_MAX, "of each process (20)",
     RUN_FLAG("--flight-max-files", "_MAX_FILES")},
    {"max_bytes", FIELD_SIZE, AT(max_bytes), 1, INT64_MAX, "of each process (1GiB)",
     RUN_FLAG("--flight-max-bytes", "_MAX_BYTES")},
    {0},
};

const struct field_table flight_table = {
    flight_fields, "the flight recorder's options", sizeof(struct sidetrace_flight),
    .min_size = SIZE_THROUGH(struct sidetrace_flight, max_bytes),
    .how_to_make_one = "set it to the size of struct sidetrace_flight"};

int flight_options_from_environment(struct sidetrace_flight *options, struct error *error)
{
    *options = (struct sidetrace_flight){.size = sizeof *options};
    for (const struct field *field = flight_fields; field->name; field++) {
        const char *value = getenv(field->variable);
        if (value && fields_set(&flight_table, options, field->name, value, error) != 0)
            break;
    }
    return error->code;
}

int flight_options_accept(struct sidetrace_flight *accepted, const struct sidetrace_flight *given,
                          struct error *error)
{
    *accepted = (struct sidetrace_flight){.size = sizeof *accepted};
    if (given && fields_accept(&flight_table, accepted, given, error) != 0)
        return error->code;
    accepted->ring_size = accepted->ring_size != 0 ? accepted->ring_size : 64 * MIB;
    if (accepted->activities == 0)
        accepted->activities = SIDETRACE_CPU_OP | SIDETRACE_USER_ANNOTATION;
    accepted->sample_rate = accepted->sample_rate != 0 ? accepted->sample_rate : 100;
    accepted->output = accepted->output ? accepted->output : ".";
    accepted->cooldown_ns = accepted->cooldown_ns != 0 ? accepted->cooldown_ns : 60 * SECOND;
    accepted->max_files = accepted->max_files != 0 ? accepted->max_files : 20;
    accepted->max_bytes = accepted->max_bytes != 0 ? accepted->max_bytes : GIB;
    if (format_of(accepted->output) != FORMAT_DIRECTORY)
        return error_set(error, -EINVAL,
                         "output: must be a directory, since there may be many snapshots");
    if (accepted->slow_step_factor != 0 && !(accepted->slow_step_factor > 1))
        return error_set(error, -EINVAL, "slow_step_factor: must be above 1");
    if (!(accepted->memory_share >= 0 && accepted->memory_share <= 1))
        return error_set(error, -EINVAL, "memory_share: must be from 0 to 1");
    accepted->memory |= accepted->memory_share != 0 || accepted->memory_bytes != 0;
    return 0;
}

int sidetrace_flight_set(struct sidetrace_flight *flight, const char *field, const char *value,
                         char *message, size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    struct sidetrace_flight whole;
    if (!field || !value)
        error_set(&error, -EINVAL, "the field or value is NULL");
    else if (fields_import(&flight_table, &whole, flight, &error) == 0 &&
             fields_set(&flight_table, &whole, field, value, &error) == 0)
        fields_export(&flight_table, flight, &whole, &error);
    return error_export(&error, message, message_size);
}
