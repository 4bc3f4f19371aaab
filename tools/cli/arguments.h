/* Walks a command's arguments. A mistake in them ends the process with EXIT_USAGE.
 *
 *     while (arguments_left(arguments))
 *         if (!take_value(arguments, "--pid", &pid)) refuse_argument(arguments);
 */
#pragma once

#include "base/util.h"

struct arguments {
    const char *command;
    char **next;        /* ends with NULL */
    bool only_operands; /* after "--" */
    bool wants_json;
    void (*print_help)(void);
};

/* Also deals with --help, --json and "--", which every command takes. */
bool arguments_left(struct arguments *arguments);
bool take_flag(struct arguments *arguments, const char *flag);
/* "--flag value" or "--flag=value". */
bool take_value(struct arguments *arguments, const char *flag, const char **value);
bool take_positive(struct arguments *arguments, const char *flag, int64_t *value);
bool take_operand(struct arguments *arguments, const char **value);

_Noreturn void refuse_argument(const struct arguments *arguments);
_Noreturn void refuse_usage(const struct arguments *arguments, const char *format, ...)
    PRINTF_LIKE(2);
