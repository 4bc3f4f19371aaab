#include "writers/trace_name.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/files.h"
#include "writers/format.h"

/* A host or a trigger may come from another process. */
static void copy_harmless(char *to, size_t size, struct text from, bool keeps_dots)
{
    copy_text(to, size, from);
    for (char *at = to; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '-' && (*at != '.' || at == to || !keeps_dots))
            *at = '_';
}

int trace_name_format(char *path, const char *directory, const struct trace_name *name)
{
    char host[72];
    char event[48] = "";
    copy_harmless(host, sizeof host, name->host, true);
    if (name->trigger.length > 0) {
        char trigger[16];
        copy_harmless(trigger, sizeof trigger, name->trigger, false);
        snprintf(event, sizeof event, ".%s.step%" PRId64, trigger, name->step);
    }
    return path_format(path, "%s%s%s.rank%" PRId64 "%s.%" PRId64 DEFAULT_EXTENSION, directory,
                       ends_with(directory, "/") ? "" : "/", host, name->rank, event,
                       name->unix_ns);
}

/* From the end, since a host may have dots. Empty if there is no dot. */
static struct text take_last_part(struct text *rest)
{
    const char *dot = memrchr(rest->bytes, '.', rest->length);
    if (!dot)
        return TEXT("");
    struct text part = {dot + 1, (size_t)(rest->bytes + rest->length - dot - 1)};
    rest->length -= part.length + 1;
    return part;
}

static bool read_number(struct text part, const char *prefix, int64_t *number)
{
    if (!text_starts(part, prefix) || part.length == strlen(prefix))
        return false;
    *number = 0;
    for (size_t at = strlen(prefix); at < part.length; at++)
        if (!isdigit((unsigned char)part.bytes[at]) ||
            __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, part.bytes[at] - '0', number))
            return false;
    return true;
}

bool trace_name_parse(const char *file, struct trace_name *name)
{
    /* The year 2001. A smaller number is a pid, or the user's own. */
    static const int64_t earliest_ns = 1000000000 * SECOND;
    *name = (struct trace_name){.host = {file, format_stem_length(file)}, .trigger = TEXT("")};
    if (!read_number(take_last_part(&name->host), "", &name->unix_ns) ||
        name->unix_ns < earliest_ns)
        return false;
    struct text part = take_last_part(&name->host);
    if (read_number(part, "step", &name->step)) {
        name->trigger = take_last_part(&name->host);
        part = take_last_part(&name->host);
    }
    return read_number(part, "rank", &name->rank);
}
