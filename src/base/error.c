#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

int fault_set(struct fault *fault, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(fault->text, sizeof fault->text, format, args);
    va_end(args);
    fault->code = code;
    return code;
}

int fault_system(struct fault *fault, int code, const char *format, ...)
{
    char what[sizeof fault->text - 128]; /* a long path must not push out the cause */
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    return fault_set(fault, code, "%s: %s", what, strerror(-code));
}

int fault_export(const struct fault *fault, char *message, size_t size)
{
    if (message && size > 0)
        copy_text(message, size, text_of(fault->code ? fault->text : ""));
    return fault->code;
}
