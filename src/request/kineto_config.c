/* Reads the lines of Kineto's configuration text into settings. */
#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "model/activities.h"
#include "request/kineto_config.h"
#include "request/units.h"

#define IDLE SETTINGS
enum { LONGEST_KEY = 64, MAX_TYPING_ERRORS = 4 };

enum key_type { KEY_NUMBER, KEY_FLAG, KEY_TEXT };

static const struct key {
    const char *name;
    enum key_type type;
    enum setting_name setting;
    const char *unit;
} keys[] = {
    {"ACTIVITIES_ITERATIONS", KEY_NUMBER, SETTING_ITERATIONS, ""},
    {"ACTIVITIES_DURATION_MSECS", KEY_NUMBER, SETTING_DURATION, "ms"},
    {"ACTIVITIES_DURATION_SECS", KEY_NUMBER, SETTING_DURATION, "s"},
    {"PROFILE_START_ITERATION", KEY_NUMBER, SETTING_START_ITERATION, ""},
    {"PROFILE_START_ITERATION_ROUNDUP", KEY_NUMBER, SETTING_ROUNDUP, ""},
    {"PROFILE_START_TIME", KEY_NUMBER, SETTING_START_TIME, "e-3"},
    {"ACTIVITIES_WARMUP_ITERATIONS", KEY_NUMBER, SETTING_WARMUP_ITERATIONS, ""},
    {"ACTIVITIES_WARMUP_PERIOD_SECS", KEY_NUMBER, SETTING_WARMUP, "s"},
    {"ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB", KEY_NUMBER, SETTING_BUFFER_SIZE, "MiB"},
    {"PROFILE_REPORT_INPUT_SHAPES", KEY_FLAG, SETTING_SHAPES, NULL},
    {"CLIENT_INTERFACE_ENABLE_OP_INPUTS_COLLECTION", KEY_FLAG, SETTING_SHAPES, NULL},
    {"PROFILE_WITH_STACK", KEY_FLAG, SETTING_STACKS, NULL},
    {"PYTHON_STACK_TRACE", KEY_FLAG, SETTING_STACKS, NULL},
    {"PROFILE_PROFILE_MEMORY", KEY_FLAG, SETTING_MEMORY, NULL},
    {"PROFILE_WITH_FLOPS", KEY_FLAG, SETTING_FLOPS, NULL},
    {"ACTIVITY_TYPES", KEY_TEXT, SETTING_ACTIVITIES, NULL},
    {"ACTIVITIES_LOG_FILE", KEY_TEXT, SETTING_LOG_FILE, NULL},
    {"REQUEST_TRACE_ID", KEY_TEXT, SETTING_TRACE_ID, NULL},
    {"ACTIVITIES_ENABLED", KEY_FLAG, SETTING_ENABLED, NULL},

    {"PROFILE_WITH_MODULES", KEY_FLAG, IDLE, NULL},
    {"PROFILE_MEMORY", KEY_FLAG, IDLE, NULL},
    {"PROFILE_MEMORY_DURATION_MSECS", KEY_NUMBER, IDLE, NULL},
    {"REQUEST_GROUP_TRACE_ID", KEY_TEXT, IDLE, NULL},
    {"CUSTOM_CONFIG", KEY_TEXT, IDLE, NULL},
    {"ACTIVITIES_DISPLAY_CUDA_SYNC_WAIT_EVENTS", KEY_FLAG, IDLE, NULL},
    {"CUPTI_PER_THREAD_BUFFER_ENABLED", KEY_FLAG, IDLE, NULL},
    {"CUPTI_PM_SAMPLING_METRICS", KEY_TEXT, IDLE, NULL},
    {"CUPTI_PM_SAMPLING_DEVICE_ID", KEY_NUMBER, IDLE, NULL},
    {"ROCTRACER_MAX_EVENTS", KEY_NUMBER, IDLE, NULL},
    {"XPUPTI_PROFILER_METRICS", KEY_TEXT, IDLE, NULL},
    {"XPUPTI_PROFILER_ENABLE_PER_KERNEL", KEY_FLAG, IDLE, NULL},
    {"XPUPTI_PROFILER_MAX_SCOPES", KEY_NUMBER, IDLE, NULL},
    {"ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS", KEY_NUMBER, IDLE, NULL},
    {"ENABLE_IPC_FABRIC", KEY_FLAG, IDLE, NULL},
    {"VERBOSE_LOG_LEVEL", KEY_NUMBER, IDLE, NULL},
    {"VERBOSE_LOG_MODULES", KEY_TEXT, IDLE, NULL},

    /* Only some releases of Kineto have these, so their values are not checked. */
    {"ACTIVITIES_DISABLE_EXTERNAL_CORRELATION", KEY_TEXT, IDLE, NULL},
    {"ACTIVITIES_ENABLE_CUDA_SYNC_EVENTS", KEY_TEXT, IDLE, NULL},
    {"ACTIVITIES_ITERATIONS_TARGET", KEY_TEXT, IDLE, NULL},
    {"ACTIVITIES_LOG_URL", KEY_TEXT, IDLE, NULL},
    {"ACTIVITIES_MIN_GPU_OP_COUNT", KEY_TEXT, IDLE, NULL},
    {"ACTIVITIES_MIN_NET_SIZE", KEY_TEXT, IDLE, NULL},
    {"ACTIVITIES_NET_FILTER", KEY_TEXT, IDLE, NULL},
    {"ADJUST_PROFILER_STEP", KEY_TEXT, IDLE, NULL},
    {"CUPTI_PROFILER_ENABLE_PER_KERNEL", KEY_TEXT, IDLE, NULL},
    {"CUPTI_PROFILER_MAX_RANGES", KEY_TEXT, IDLE, NULL},
    {"CUPTI_PROFILER_METRICS", KEY_TEXT, IDLE, NULL},
    {"ENABLE_SIGUSR2", KEY_TEXT, IDLE, NULL},
    {"EVENTS", KEY_TEXT, IDLE, NULL},
    {"EVENTS_DURATION_SECS", KEY_TEXT, IDLE, NULL},
    {"EVENTS_ENABLED_DEVICES", KEY_TEXT, IDLE, NULL},
    {"EVENTS_HEARTBEAT_MONITOR_PERIOD_SECS", KEY_TEXT, IDLE, NULL},
    {"EVENTS_LOG_FILE", KEY_TEXT, IDLE, NULL},
    {"MAX_EVENT_PROFILERS_PER_GPU", KEY_TEXT, IDLE, NULL},
    {"METRICS", KEY_TEXT, IDLE, NULL},
    {"MULTIPLEX_PERIOD_MSECS", KEY_TEXT, IDLE, NULL},
    {"PROFILE_CAPTURE_OVERLOAD_NAMES", KEY_TEXT, IDLE, NULL},
    {"PROFILE_RECORD_PYTHON_GC_INFO", KEY_TEXT, IDLE, NULL},
    {"REPORT_PERIOD_SECS", KEY_TEXT, IDLE, NULL},
    {"REQUEST_TIMESTAMP", KEY_TEXT, IDLE, NULL},
    {"SAMPLES_PER_REPORT", KEY_TEXT, IDLE, NULL},
    {"SAMPLE_PERIOD_MSECS", KEY_TEXT, IDLE, NULL},
};

/* Kineto's activity types that nothing here records. */
static const char *const foreign_activities[] = {
    "collective_comm",   "cuda_event",   "cuda_profiler_range", "glow_runtime",
    "hardware_counters", "hpu_op",       "mtia_ccp_events",     "mtia_counters",
    "mtia_insight",      "mtia_runtime", "privateuse1_driver",  "privateuse1_runtime",
    "xpu_driver",        "xpu_runtime",  "xpu_scope_profiler",  "xpu_sync"};

/* With what editors and web pages leave: a byte-order mark, a no-break and a zero-width space. */
static const char *const blanks[] = {" ",        "\t",          "\f", "\v", "\xef\xbb\xbf",
                                     "\xc2\xa0", "\xe2\x80\x8b"};

static struct text trim(struct text text)
{
    for (size_t at = 0; at < COUNT_OF(blanks);) {
        size_t size = strlen(blanks[at]);
        bool leads = text_starts(text, blanks[at]);
        bool trails =
            text.length >= size && memcmp(text.bytes + text.length - size, blanks[at], size) == 0;
        text.bytes += leads ? size : 0;
        text.length -= leads || trails ? size : 0;
        at = leads || trails ? 0 : at + 1;
    }
    return text;
}

/* Takes what precedes the first of these bytes, and leaves `rest` after that byte. */
static struct text take_until(struct text *rest, const char *stops)
{
    struct text taken = {rest->bytes, 0};
    while (taken.length < rest->length &&
           (taken.bytes[taken.length] == '\0' || !strchr(stops, taken.bytes[taken.length])))
        taken.length++;
    size_t used = MIN(taken.length + 1, rest->length);
    *rest = (struct text){rest->bytes + used, rest->length - used};
    return taken;
}

static struct text unquote(struct text text)
{
    bool is_quoted = text.length >= 2 && (text.bytes[0] == '"' || text.bytes[0] == '\'') &&
                     text.bytes[text.length - 1] == text.bytes[0];
    return is_quoted ? (struct text){text.bytes + 1, text.length - 2} : text;
}

static bool is_word(struct text text, const char *word)
{
    return text.length == strlen(word) && strncasecmp(text.bytes, word, text.length) == 0;
}

static const char *find_word(struct text text, const char *const *words, size_t count)
{
    for (size_t at = 0; at < count; at++)
        if (is_word(text, words[at]))
            return words[at];
    return NULL;
}

static int shown_length(struct text text)
{
    return (int)MIN(text.length, LONGEST_KEY);
}

/* How many letters must be added, dropped or changed; or `limit`, if that is fewer. */
static size_t distance(struct text typed, const char *key, size_t limit)
{
    size_t row[LONGEST_KEY + 1];
    size_t length = (size_t)shown_length(typed);
    if (MAX(length, strlen(key)) - MIN(length, strlen(key)) >= limit)
        return limit;
    for (size_t at = 0; at <= length; at++)
        row[at] = at;
    for (; *key; key++) {
        size_t diagonal = row[0]++;
        size_t least = row[0];
        for (size_t at = 1; at <= length; at++) {
            size_t changed = diagonal + (toupper((unsigned char)typed.bytes[at - 1]) != *key);
            size_t added = MIN(row[at], row[at - 1]) + 1;
            diagonal = row[at];
            row[at] = MIN(changed, added);
            least = MIN(least, row[at]);
        }
        if (least >= limit)
            return limit;
    }
    return MIN(row[length], limit);
}

static int refuse_key(struct text name, struct error *error)
{
    const struct key *nearest = NULL;
    size_t fewest = MAX_TYPING_ERRORS + 1;
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        size_t errors = distance(name, key->name, fewest);
        nearest = errors < fewest ? key : nearest;
        fewest = MIN(fewest, errors);
    }
    if (!nearest)
        return error_set(error, -EINVAL, "unknown key '%.*s'", shown_length(name), name.bytes);
    return error_set(error, -EINVAL, "unknown key '%.*s'; did you mean %s?", shown_length(name),
                     name.bytes, nearest->name);
}

void config_name_idle(struct config *config, const char *name)
{
    size_t length = strlen(config->idle);
    for (const char *at = config->idle; (at = strstr(at, name)); at++)
        if (at[-1] == ' ' && (at[strlen(name)] == ',' || at[strlen(name)] == '\0'))
            return;
    snprintf(config->idle + length, sizeof config->idle - length, "%s %s",
             length > 0 ? "," : "no effect here:", name);
}

static int read_number(const struct key *key, struct text value, int64_t *number,
                       struct error *error)
{
    char digits[32];
    copy_text(digits, sizeof digits, value);
    if (value.length < sizeof digits && parse_count(digits, number) == 0 && *number >= 0)
        return 0;
    return error_set(error, -EINVAL, "%s: '%.*s' is not a whole number from 0 to 2^63-1", key->name,
                     shown_length(value), value.bytes);
}

static int read_flag(const struct key *key, struct text value, int64_t *flag, struct error *error)
{
    static const char *const yes[] = {"true", "t", "yes", "y", "1"};
    static const char *const no[] = {"false", "f", "no", "n", "0"};
    *flag = find_word(value, yes, COUNT_OF(yes)) != NULL;
    if (*flag || find_word(value, no, COUNT_OF(no)))
        return 0;
    return error_set(error, -EINVAL, "%s: '%.*s' is not true or false", key->name,
                     shown_length(value), value.bytes);
}

static int read_activities(struct config *config, struct text list, int64_t *mask,
                           struct error *error)
{
    bool has_foreign = false;
    while (list.length > 0) {
        struct text name = trim(take_until(&list, ","));
        const char *foreign = find_word(name, foreign_activities, COUNT_OF(foreign_activities));
        uint64_t activities = 0;
        if (foreign)
            config_name_idle(config, foreign);
        else if (name.length > 0 && activities_parse(name, &activities, error) != 0)
            return error->code;
        has_foreign |= foreign != NULL;
        *mask |= (int64_t)activities;
    }
    if (has_foreign && *mask == 0)
        return error_set(error, -EINVAL, "ACTIVITY_TYPES: sidetrace records none of these");
    return 0;
}

static int read_text(struct config *config, const struct key *key, struct text value,
                     int64_t *number, struct error *error)
{
    if (key->setting == SETTING_ACTIVITIES)
        return read_activities(config, value, number, error);
    *number = (int64_t)value.length;
    if (key->setting == SETTING_TRACE_ID)
        copy_text(config->trace_id, sizeof config->trace_id, value);
    if (key->setting != SETTING_LOG_FILE)
        return 0;
    copy_text(config->log_file, sizeof config->log_file, value);
    if (value.length >= sizeof config->log_file)
        return error_set(error, -EINVAL, "%s: the path is longer than %d bytes", key->name,
                         PATH_MAX - 1);
    return 0;
}

static int read_line(struct config *config, struct text line, size_t number, struct error *error)
{
    if (memchr(line.bytes, '\0', line.length))
        return error_set(error, -EINVAL, "the text holds a NUL; if it is UTF-16, save it as UTF-8");
    line = trim(take_until(&line, "#"));
    if (line.length == 0)
        return 0;
    if (!memchr(line.bytes, '=', line.length))
        return error_set(error, -EINVAL, "'%.*s' is not KEY=VALUE", shown_length(line), line.bytes);
    struct text name = trim(take_until(&line, "="));
    struct text value = unquote(trim(line));
    const struct key *key = keys;
    while (key < keys + COUNT_OF(keys) && !is_word(name, key->name))
        key++;
    if (key == keys + COUNT_OF(keys))
        return refuse_key(name, error);
    struct setting setting = {.key = key->name, .line = number, .unit = key->unit};
    int err = key->type == KEY_NUMBER ? read_number(key, value, &setting.value, error)
              : key->type == KEY_FLAG ? read_flag(key, value, &setting.value, error)
                                      : read_text(config, key, value, &setting.value, error);
    if (key->setting != IDLE)
        config->settings[key->setting] = setting;
    else if (setting.value != 0 || !is_word(name, "PROFILE_WITH_MODULES"))
        config_name_idle(config, key->name); /* dyno turns modules off in every request */
    return err;
}

int config_parse(struct config *config, struct text text, struct error *error)
{
    memset(config, 0, sizeof *config);
    for (size_t number = 1; text.length > 0; number++) {
        struct text line = take_until(&text, "\r\n");
        if (text_starts(text, "\n") && line.bytes[line.length] == '\r')
            take_until(&text, "\n");
        struct error cause = {0};
        if (read_line(config, line, number, &cause) != 0)
            return error_set(error, cause.code, "line %zu: %.700s", number, cause.text);
    }
    return 0;
}
