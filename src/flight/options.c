#include "flight/options.h"

#include <stdlib.h>

#include "base/number.h"
#include "model/activities.h"
#include "request/units.h"
#include "ring/ring.h"
#include "writers/format.h"

#define LONGEST_NS (SECOND * 3600 * 24 * 366)
enum { FACTOR_SCALE = 1000 };

const struct flight_field flight_fields[] = {
    {"on_slow_step", "--on-slow-step", FLIGHT_VARIABLE "_ON_SLOW_STEP",
     "save a step that takes 3x the median, or 2s"},
    {"on_hang", "--on-hang", FLIGHT_VARIABLE "_ON_HANG",
     "save the ring when no step ends for this long"},
    {"ring_size", "--flight-size", FLIGHT_VARIABLE "_SIZE", "of the ring (64MiB)"},
    {"activities", "--flight-activities", FLIGHT_VARIABLE "_ACTIVITIES",
     "what it records (cpu_op,user_annotation)"},
    {"shapes", "--flight-shapes", FLIGHT_VARIABLE "_SHAPES", "true: also operators' inputs"},
    {"output", "--flight-output", FLIGHT_VARIABLE "_OUTPUT",
     "the directory for snapshots (this one)"},
    {"cooldown", "--flight-cooldown", FLIGHT_VARIABLE "_COOLDOWN",
     "between two snapshots of one trigger (60s)"},
    {"max_files", "--flight-max-files", FLIGHT_VARIABLE "_MAX_FILES", "of each process (20)"},
    {"max_bytes", "--flight-max-bytes", FLIGHT_VARIABLE "_MAX_BYTES", "of each process (1GiB)"},
    {0},
};

static int set_slow_step(struct sidetrace_flight *options, const char *value, struct error *error)
{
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

int flight_options_set(struct sidetrace_flight *options, const char *name, const char *value,
                       struct error *error)
{
    const struct {
        const char *name;
        int (*parse)(const char *, int64_t *);
        int64_t *member;
        int64_t least;
        const char *expected;
    } numbers[] = {
        {"on_hang", parse_duration, &options->hang_ns, 1, "a time above 0, such as 60s"},
        {"cooldown", parse_duration, &options->cooldown_ns, 0, "a time such as 60s"},
        {"ring_size", parse_size, &options->ring_size, 1, "a size such as 64MiB"},
        {"max_bytes", parse_size, &options->max_bytes, 1, "a size such as 1GB"},
        {"max_files", parse_count, &options->max_files, 1, "a whole number above 0"},
        {"shapes", parse_flag, &options->shapes, 0, "true or false"},
    };
    for (size_t at = 0; at < COUNT_OF(numbers); at++) {
        int64_t number;
        if (strcmp(name, numbers[at].name) != 0)
            continue;
        if (numbers[at].parse(value, &number) != 0 || number < numbers[at].least)
            return error_set(error, -EINVAL, "%s: '%.64s' is not %s", name, value,
                             numbers[at].expected);
        /* A cool-down of 0 would stand for the default. */
        *numbers[at].member = numbers[at].member == &options->cooldown_ns ? MAX(number, 1) : number;
        return 0;
    }
    if (strcmp(name, "on_slow_step") == 0)
        return set_slow_step(options, value, error);
    if (strcmp(name, "activities") == 0)
        return activities_parse(text_of(value), &options->activities, error);
    if (strcmp(name, "output") != 0)
        return error_set(error, -EINVAL, "%.64s: no such option of the flight recorder", name);
    options->output = value;
    return 0;
}

int flight_options_from_environment(struct sidetrace_flight *options, struct error *error)
{
    *options = (struct sidetrace_flight){.size = sizeof *options};
    for (const struct flight_field *field = flight_fields; field->name; field++) {
        const char *value = getenv(field->variable);
        if (value && flight_options_set(options, field->name, value, error) != 0)
            break;
    }
    return error->code;
}

static int check(const struct sidetrace_flight *options, struct error *error)
{
    if (options->ring_size < RING_MIN_SIZE || options->ring_size > POOL_MAX_SIZE)
        return error_set(error, -EINVAL, "ring_size: must be from 2MiB to 64GiB");
    if (options->activities & ~SIDETRACE_ALL)
        return error_set(error, -EINVAL, "activities: unknown bits");
    if (!options->output[0] || format_of(options->output) != FORMAT_DIRECTORY)
        return error_set(error, -EINVAL,
                         "output: must be a directory, since there may be many snapshots");
    if (options->slow_step_factor != 0 && !(options->slow_step_factor > 1))
        return error_set(error, -EINVAL, "slow_step_factor: must be above 1");
    const int64_t times[] = {options->slow_step_ns, options->hang_ns, options->cooldown_ns};
    for (size_t at = 0; at < COUNT_OF(times); at++)
        if (times[at] < 0 || times[at] > LONGEST_NS)
            return error_set(error, -EINVAL,
                             "on_slow_step, on_hang and cooldown: must be from 0 to a year");
    return options->max_files < 0 || options->max_bytes < 0
               ? error_set(error, -EINVAL, "max_files and max_bytes: must not be negative")
               : 0;
}

int flight_options_accept(struct sidetrace_flight *accepted, const struct sidetrace_flight *given,
                          struct error *error)
{
    *accepted = (struct sidetrace_flight){0};
    if (given && (given->size < sizeof *given || given->size > 64 * KIB ||
                  !copy_sized(accepted, sizeof *accepted, given, given->size)))
        return error_set(error, -EINVAL, "size: not set, or a newer release's");
    accepted->ring_size = accepted->ring_size != 0 ? accepted->ring_size : 64 * MIB;
    if (accepted->activities == 0)
        accepted->activities = SIDETRACE_CPU_OP | SIDETRACE_USER_ANNOTATION;
    accepted->output = accepted->output ? accepted->output : ".";
    accepted->cooldown_ns = accepted->cooldown_ns != 0 ? accepted->cooldown_ns : 60 * SECOND;
    accepted->max_files = accepted->max_files != 0 ? accepted->max_files : 20;
    accepted->max_bytes = accepted->max_bytes != 0 ? accepted->max_bytes : GIB;
    return check(accepted, error);
}

int sidetrace_flight_set(struct sidetrace_flight *flight, const char *field, const char *value,
                         char *message, size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    if (!flight || flight->size < sizeof *flight || !field || !value)
        error_set(&error, -EINVAL, "the size is not set, or the field or value is NULL");
    else
        flight_options_set(flight, field, value, &error);
    return error_export(&error, message, message_size);
}
