#include "request/field_table.h"

#include <inttypes.h>
#include <limits.h>
#include <strings.h>

#include "model/activities.h"
#include "request/units.h"
#include "sidetrace.h"

#define MAX_STRUCTURE_SIZE (64 * KIB)

static int parse_rate(const char *text, int64_t *rate)
{
    bool is_off = strcasecmp(text, "off") == 0 || strcmp(text, "false") == 0;
    int err = is_off ? 0 : parse_count(text, rate);
    if (err == 0 && !is_off && *rate < 0)
        return -ERANGE;
    if (err == 0 && (is_off || *rate == 0))
        *rate = SIDETRACE_OFF;
    return err;
}

static const struct {
    int (*parse)(const char *text, int64_t *value);
    const char *expected;
    const char *unit;
} numeric_types[] = {
    [FIELD_FLAG] = {parse_flag, "true or false", ""},
    [FIELD_COUNT] = {parse_count, "a whole number", ""},
    [FIELD_RATE] = {parse_rate, "a whole number of samples a second, or off", " Hz"},
    [FIELD_DURATION] = {parse_duration,
                        "a time such as 500ms or 2s, with the unit ns, us, ms, s, m or h", " ns"},
    [FIELD_WALL_TIME] = {parse_wall_time,
                         "a time such as 14:30, 2027-01-31T14:30:00Z or Unix seconds",
                         " ns since 1970"},
    [FIELD_SIZE] = {parse_size, "a size such as 64MB, with the unit B, KB, MB, GB, KiB, MiB or GiB",
                    " bytes"},
};

int64_t field_number(const struct field *field, const void *options)
{
    return *(const int64_t *)((const char *)options + field->offset);
}

static const char *path_in(const struct field *field, const void *options)
{
    return *(const char *const *)((const char *)options + field->offset);
}

bool field_is_set(const struct field *field, const void *options)
{
    return field->type == FIELD_PATH ? path_in(field, options) != NULL
                                     : field_number(field, options) != field->unset;
}

static int check_range(const struct field *field, int64_t value, struct error *error)
{
    const char *unit = numeric_types[field->type].unit;
    if (field->type == FIELD_RATE && value == SIDETRACE_OFF)
        return 0;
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

static int set_number(void *options, const struct field *field, const char *text,
                      struct error *error)
{
    int64_t value;
    int err = numeric_types[field->type].parse(text, &value);
    if (err == -ERANGE)
        return error_set(error, -EINVAL, "%s: '%.64s' is out of range", field->name, text);
    if (err)
        return error_set(error, -EINVAL, "%s: '%.64s' is not %s", field->name, text,
                         numeric_types[field->type].expected);
    if (value < 0 && field->type != FIELD_RATE)
        return error_set(error, -EINVAL, "%s: must not be negative, but is %.64s", field->name,
                         text);
    err = check_range(field, value, error);
    if (err == 0)
        *(int64_t *)((char *)options + field->offset) = value;
    return err;
}

static int check_path(const struct field *field, const char *path, struct error *error)
{
    if (path[0] == '\0')
        return error_set(error, -EINVAL, "%s: the path is empty", field->name);
    if (strnlen(path, PATH_MAX) == PATH_MAX)
        return error_set(error, -EINVAL, "%s: the path is longer than %d bytes", field->name,
                         PATH_MAX - 1);
    return 0;
}

int fields_set(const struct field_table *table, void *options, const char *name, const char *value,
               struct error *error)
{
    const struct field *field = table->fields;
    while (field->name && strcmp(field->name, name) != 0)
        field++;
    if (!field->name)
        return error_set(error, -EINVAL, "%.64s: no such field in %s", name, table->title);
    void *member = (char *)options + field->offset;
    if (field->set)
        return field->set(options, value, error);
    if (field_is_numeric(field))
        return set_number(options, field, value, error);
    if (field->type == FIELD_ACTIVITIES)
        return activities_parse(text_of(value), member, error);
    int err = check_path(field, value, error);
    if (err == 0)
        *(const char **)member = value;
    return err;
}

static size_t size_of(const void *callers)
{
    return callers ? *(const size_t *)callers : 0;
}

int fields_import(const struct field_table *table, void *whole, const void *callers,
                  struct error *error)
{
    size_t size = size_of(callers);
    if (size < table->min_size || size > MAX_STRUCTURE_SIZE)
        return error_set(error, -EINVAL, "size: not set; %s", table->how_to_make_one);
    if (!copy_sized(whole, table->size, callers, size))
        return error_set(error, -EINVAL,
                         "size: %s uses fields that sidetrace " SIDETRACE_VERSION " does not have",
                         table->title);
    if (table->defaults && size < table->size)
        memcpy((char *)whole + size, (const char *)table->defaults + size, table->size - size);
    *(size_t *)whole = table->size;
    return 0;
}

int fields_export(const struct field_table *table, void *callers, const void *whole,
                  struct error *error)
{
    size_t size = MIN(size_of(callers), table->size);
    for (const struct field *field = table->fields; field->name; field++)
        if (field->offset >= size && field_is_set(field, whole))
            return error_set(error, -EINVAL,
                             "%s: the program was compiled with a release that lacks this field",
                             field->name);
    memcpy((size_t *)callers + 1, (const size_t *)whole + 1, size - sizeof(size_t));
    return 0;
}

static int check(const struct field *field, const void *options, struct error *error)
{
    if (field->type == FIELD_PATH)
        return check_path(field, path_in(field, options), error);
    if (field_is_numeric(field))
        return check_range(field, field_number(field, options), error);
    uint64_t unknown = (uint64_t)field_number(field, options) & ~SIDETRACE_ALL;
    return unknown ? error_set(error, -EINVAL, "%s: unknown bits 0x%" PRIx64, field->name, unknown)
                   : 0;
}

int fields_accept(const struct field_table *table, void *whole, const void *callers,
                  struct error *error)
{
    int err = fields_import(table, whole, callers, error);
    for (const struct field *field = table->fields; field->name && err == 0; field++)
        err = field_is_set(field, whole) ? check(field, whole, error) : 0;
    return err;
}
