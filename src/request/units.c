#include "request/units.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/number.h"

struct unit {
    const char *name;
    int64_t scale;
};

static const struct unit time_units[] = {
    {"", SECOND},         {"ns", 1},
    {"us", MICROSECOND},  {"\xc2\xb5s", MICROSECOND},
    {"ms", MILLISECOND},  {"s", SECOND},
    {"sec", SECOND},      {"m", 60 * SECOND},
    {"min", 60 * SECOND}, {"h", 3600 * SECOND},
};

static const struct unit size_units[] = {
    {"", 1},      {"B", 1},     {"KB", 1000}, {"MB", 1000000}, {"GB", 1000000000}, {"KiB", KIB},
    {"MiB", MIB}, {"GiB", GIB}, {"K", KIB},   {"M", MIB},      {"G", GIB},
};

static int parse_quantity(const char *text, const struct unit *units, size_t count, int64_t *value)
{
    struct text number = {text, number_length(text_of(text))};
    const char *unit = text + number.length + strspn(text + number.length, " ");
    for (size_t at = 0; at < count; at++)
        if (strcasecmp(unit, units[at].name) == 0)
            return number_scaled(number, units[at].scale, value);
    return -EINVAL;
}

int parse_flag(const char *text, int64_t *flag)
{
    *flag = strcmp(text, "true") == 0 || strcmp(text, "1") == 0;
    return *flag || strcmp(text, "false") == 0 || strcmp(text, "0") == 0 ? 0 : -EINVAL;
}

int parse_count(const char *text, int64_t *count)
{
    return text[strspn(text, "+-0123456789")] == '\0' ? number_scaled(text_of(text), 1, count)
                                                      : -EINVAL;
}

int parse_duration(const char *text, int64_t *duration_ns)
{
    return parse_quantity(text, time_units, COUNT_OF(time_units), duration_ns);
}

int parse_size(const char *text, int64_t *bytes)
{
    return parse_quantity(text, size_units, COUNT_OF(size_units), bytes);
}

/* Reads ":SS[.fraction]" if it is there, and returns what follows. */
static const char *read_seconds(const char *text, int64_t *seconds_ns)
{
    *seconds_ns = 0;
    if (*text != ':')
        return text;
    struct text number = {text + 1, strspn(text + 1, "0123456789.")};
    return number_scaled(number, SECOND, seconds_ns) == 0 && *seconds_ns < 61 * SECOND
               ? text + 1 + number.length
               : NULL;
}

int parse_wall_time(const char *text, int64_t *unix_ns)
{
    if (!strchr(text, ':'))
        return number_scaled(text_of(text), SECOND, unix_ns);
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    if (rest) {
        rest += *rest == 'T' || *rest == ' ';
    } else {
        time_t now = time(NULL);
        localtime_r(&now, &parts);
        rest = text;
    }
    int64_t seconds_ns;
    if (!(rest = strptime(rest, "%H:%M", &parts)) || !(rest = read_seconds(rest, &seconds_ns)))
        return -EINVAL;
    struct tm zone = {0};
    bool has_zone = *rest != '\0';
    if (has_zone && (!(rest = strptime(rest, "%z", &zone)) || *rest != '\0'))
        return -EINVAL;
    parts.tm_sec = 0;
    parts.tm_isdst = -1;
    int day = parts.tm_mday;
    int64_t seconds = has_zone ? timegm(&parts) - zone.tm_gmtoff : mktime(&parts);
    if (parts.tm_mday != day)
        return -EINVAL; /* such as the 30th of February */
    if (seconds < 0 || seconds > INT64_MAX / SECOND - 61)
        return -ERANGE;
    *unix_ns = seconds * SECOND + seconds_ns;
    return 0;
}

int64_t duration_from_environment(const char *variable, const char *usual, const char *longest)
{
    const char *chosen = getenv(variable);
    int64_t duration_ns = 0;
    int64_t longest_ns = 0;
    parse_duration(longest, &longest_ns);
    if (chosen && *chosen) {
        if (parse_duration(chosen, &duration_ns) == 0 && duration_ns >= 0 &&
            duration_ns <= longest_ns)
            return duration_ns;
        fprintf(stderr, "sidetrace: %s is not a time from 0 to %s, so it is taken as %s\n",
                variable, longest, usual);
    }
    parse_duration(usual, &duration_ns);
    return duration_ns;
}
