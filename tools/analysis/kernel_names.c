#include "analysis/kernel_names.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/demangle.h"

#define ANONYMOUS "(anonymous namespace)::"
/* The demangler's time can grow steeply with a name's length. */
enum { LONGEST_MANGLED = 1024 };

const char *work_class_name(enum work_class work_class)
{
    static const char *const names[] = {
        [WORK_COMPUTE] = "compute",
        [WORK_COMMUNICATION] = "communication",
        [WORK_MEMORY] = "memory",
    };
    return names[work_class];
}

/* The function's own name with its namespaces, and in `rest` what follows it. */
static struct text function_of(struct text name, struct text *rest)
{
    size_t start = 0;
    size_t end = 0;
    int depth = 0;
    for (size_t at = 0; at < name.length; at++) {
        char letter = name.bytes[at];
        if (text_starts(text_from(name, at), ANONYMOUS)) {
            at += strlen(ANONYMOUS) - 1;
            continue;
        }
        if (depth == 0 && letter == '(' && at > start) {
            name.length = at;
            break;
        }
        /* A return type ends in a space. A template's arguments may compare, as in "(8)>(0)". */
        if (depth == 0 && letter == ' ' && at + 1 < name.length &&
            (name.bytes[at + 1] != '(' || text_starts(text_from(name, at + 1), ANONYMOUS)))
            start = at + 1;
        if (depth == 0 && letter == '<' && end <= start)
            end = at;
        bool compares =
            at > 0 && name.bytes[at - 1] == ')' && text_starts(text_from(name, at + 1), "(");
        depth += compares ? 0 : (letter == '<') - (letter == '>' && depth > 0);
    }
    end = end > start ? end : name.length;
    *rest = text_from(name, end);
    return (struct text){name.bytes + start, end - start};
}

static bool has_any(struct text name, const char *const *parts)
{
    for (; *parts; parts++)
        if (text_contains_in_any_case(name, *parts))
            return true;
    return false;
}

bool names_collective(struct text name)
{
    static const char *const words[] = {"all_reduce", "allreduce",      "all_gather",
                                        "allgather",  "reduce_scatter", "reducescatter",
                                        "all_to_all", "alltoall",       NULL};
    return has_any(name, words);
}

enum work_class kernel_class(struct text name)
{
    static const char *const libraries[] = {"nccl",      "rccl",        "msccl",
                                            "nvshmem",   "deep_ep",     "internode",
                                            "intranode", "userbuffers", "cross_device_reduce",
                                            NULL};
    /* Inductor names a kernel after all the operators that went into it. */
    if (text_starts(name, "triton_"))
        return WORK_COMPUTE;
    if (text_starts(name, "Memcpy") || text_starts(name, "Memset"))
        return WORK_MEMORY;
    struct text function = function_of(name, &(struct text){0});
    bool communicates = names_collective(function) ||
                        (has_any(function, libraries) && !text_contains(function, "layout"));
    return communicates ? WORK_COMMUNICATION : WORK_COMPUTE;
}

bool kernel_is_elementwise(struct text name)
{
    struct text function = function_of(name, &(struct text){0});
    return text_contains(function, "elementwise_kernel") ||
           text_contains(function, "CatArrayBatchedCopy");
}

static void add_without_namespaces(struct buffer *out, struct text text)
{
    size_t word = out->length;
    for (size_t at = 0; at < text.length; at++) {
        struct text rest = text_from(text, at);
        if (text_starts(rest, ANONYMOUS)) {
            at += strlen(ANONYMOUS) - 1;
        } else if (text_starts(rest, "::") && out->length > word) {
            out->length = word;
            at++;
        } else if (!text_starts(rest, " >")) {
            buffer_add_byte(out, *rest.bytes);
            if (!isalnum((unsigned char)*rest.bytes) && *rest.bytes != '_')
                word = out->length;
        }
    }
}

static void shorten(struct buffer *out, struct text name)
{
    /* Any other name is no C++ declaration, such as "Memcpy HtoD (Pinned -> Device)". */
    const char *open = memchr(name.bytes, '(', name.length);
    if (!text_starts(name, "void ") && !text_contains(name, "::") &&
        (!open || open == name.bytes || memchr(name.bytes, ' ', (size_t)(open - name.bytes)))) {
        buffer_add(out, name.bytes, name.length);
        return;
    }
    struct text arguments;
    struct text function = function_of(name, &arguments);
    if (text_starts(function, "at::") || text_contains(function, ANONYMOUS))
        add_without_namespaces(out, function);
    else
        buffer_add(out, function.bytes, function.length);
    add_without_namespaces(out, arguments);
}

void kernel_add_short_name(struct buffer *out, struct text name)
{
    char mangled[LONGEST_MANGLED];
    copy_text(mangled, sizeof mangled, name);
    if (ends_with(mangled, ".kd")) /* AMD's ending for a kernel's descriptor */
        mangled[strlen(mangled) - strlen(".kd")] = '\0';
    char *plain = demangle(mangled);
    shorten(out, plain ? text_of(plain) : name);
    free(plain);
}
