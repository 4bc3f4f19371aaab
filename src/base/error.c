#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *error, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
    va_end(args);
    error->code = code;
    return code;
}

int error_system(struct error *error, int code, const char *format, ...)
{
    char what[sizeof error->text - 128]; /* a long path must not push out the cause */
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    return error_set(error, code, "%s: %s", what, strerror(-code));
}

int error_export(const struct error *error, char *message, size_t size)
{
    if (message && size > 0)
        copy_text(message, size, text_of(error->code ? error->text : ""));
    return error->code;
}
