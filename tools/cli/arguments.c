#include "cli/arguments.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "render/output.h"
#include "request/units.h"

bool arguments_left(struct arguments *arguments)
{
    while (*arguments->next) {
        if (take_flag(arguments, "--help") || take_flag(arguments, "-h")) {
            arguments->print_help();
            exit(EXIT_COMPLETE);
        }
        if (take_flag(arguments, "--json"))
            arguments->wants_json = true;
        else if (take_flag(arguments, "--"))
            arguments->only_operands = true;
        else
            return true;
    }
    return false;
}

bool take_flag(struct arguments *arguments, const char *flag)
{
    bool matches = !arguments->only_operands && strcmp(*arguments->next, flag) == 0;
    arguments->next += matches;
    return matches;
}

bool take_value(struct arguments *arguments, const char *flag, const char **value)
{
    size_t length = strlen(flag);
    if (!arguments->only_operands && strncmp(*arguments->next, flag, length) == 0 &&
        (*arguments->next)[length] == '=') {
        *value = *arguments->next++ + length + 1;
        return true;
    }
    if (!take_flag(arguments, flag))
        return false;
    if (!*arguments->next || strncmp(*arguments->next, "--", 2) == 0)
        refuse_usage(arguments, "%s needs a value", flag);
    *value = *arguments->next++;
    return true;
}

bool take_positive(struct arguments *arguments, const char *flag, int64_t *value)
{
    const char *text;
    if (!take_value(arguments, flag, &text))
        return false;
    if (parse_count(text, value) != 0 || *value < 1)
        refuse_usage(arguments, "%s: '%s' is not a positive whole number", flag, text);
    return true;
}

bool take_operand(struct arguments *arguments, const char **value)
{
    if (!arguments->only_operands && (*arguments->next)[0] == '-')
        return false;
    *value = *arguments->next++;
    return true;
}

void refuse_argument(const struct arguments *arguments)
{
    const char *argument = *arguments->next;
    refuse_usage(arguments, "%s '%s'",
                 argument[0] == '-' ? "unknown option" : "unexpected argument", argument);
}

void refuse_usage(const struct arguments *arguments, const char *format, ...)
{
    char cause[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    complain("%s", cause);
    fprintf(stderr, "See 'sidetrace %s%s--help'.\n", arguments->command,
            arguments->command[0] ? " " : "");
    exit(EXIT_USAGE);
}
