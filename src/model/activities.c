#include "model/activities.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#include "sidetrace.h"

/* Groups come first, so that activities_format prefers them. */
static const struct {
    const char *name;
    uint64_t mask;
} known[] = {
    {"all", SIDETRACE_ALL},
    {"cpu", SIDETRACE_CPU},
    {"gpu", SIDETRACE_GPU},
    {"cuda", SIDETRACE_GPU},
    {"cpu_op", SIDETRACE_CPU_OP},
    {"user_annotation", SIDETRACE_USER_ANNOTATION},
    {"cpu_instant_event", SIDETRACE_CPU_INSTANT_EVENT},
    {"python_function", SIDETRACE_PYTHON_FUNCTION},
    {"kernel", SIDETRACE_KERNEL},
    {"gpu_memcpy", SIDETRACE_GPU_MEMCPY},
    {"gpu_memset", SIDETRACE_GPU_MEMSET},
    {"gpu_user_annotation", SIDETRACE_GPU_USER_ANNOTATION},
    {"cuda_runtime", SIDETRACE_CUDA_RUNTIME},
    {"cuda_driver", SIDETRACE_CUDA_DRIVER},
    {"cuda_sync", SIDETRACE_CUDA_SYNC},
    {"external_correlation", SIDETRACE_EXTERNAL_CORRELATION},
    {"overhead", SIDETRACE_OVERHEAD},
};

const char *activity_name(unsigned bit)
{
    for (size_t at = 0; at < COUNT_OF(known); at++)
        if (known[at].mask == UINT64_C(1) << bit)
            return known[at].name;
    return "other";
}

static void append_name(char *list, size_t size, const char *separator, const char *name)
{
    size_t length = strlen(list);
    snprintf(list + length, size - length, "%s%s", length > 0 ? separator : "", name);
}

static int refuse(struct text name, struct error *error)
{
    char choices[2 * ACTIVITIES_LIST_SIZE] = "";
    for (size_t at = 0; at < COUNT_OF(known); at++)
        append_name(choices, sizeof choices, ", ", known[at].name);
    if (name.length == 0)
        return error_set(error, -EINVAL, "activities: the list is empty; choose from %s", choices);
    return error_set(error, -EINVAL, "activities: unknown activity '%.*s'; choose from %s",
                     (int)MIN(name.length, 64), name.bytes, choices);
}

static bool is_separator(char byte)
{
    return byte == ',' || isspace((unsigned char)byte);
}

int activities_parse(struct text list, uint64_t *activities, struct error *error)
{
    uint64_t all = 0;
    for (size_t at = 0; at < list.length; at++) {
        struct text name = {list.bytes + at, 0};
        for (; at < list.length && !is_separator(list.bytes[at]); at++)
            name.length++;
        uint64_t mask = 0;
        for (size_t entry = 0; entry < COUNT_OF(known); entry++)
            if (name.length == strlen(known[entry].name) &&
                strncasecmp(name.bytes, known[entry].name, name.length) == 0)
                mask = known[entry].mask;
        if (name.length > 0 && mask == 0)
            return refuse(name, error);
        all |= mask;
    }
    if (all == 0)
        return refuse(TEXT(""), error);
    *activities = all;
    return 0;
}

void activities_format(uint64_t activities, char *list, size_t size)
{
    list[0] = '\0';
    for (size_t at = 0; at < COUNT_OF(known); at++) {
        if ((activities & known[at].mask) == known[at].mask) {
            append_name(list, size, ",", known[at].name);
            activities &= ~known[at].mask;
        }
    }
}

int sidetrace_parse_activities(const char *list, uint64_t *activities, char *message,
                               size_t message_size)
{
    KEEP_ERRNO();
    struct error error = {0};
    uint64_t ignored;
    activities_parse(text_of(list ? list : ""), activities ? activities : &ignored, &error);
    return error_export(&error, message, message_size);
}
