/* An error with the sentence that explains it to a user. */
#pragma once

#include "base/util.h"

struct error {
    int code; /* 0 or a negative errno */
    char text[768];
};

/* Both return the code. */
int error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);
/* Appends ": " and the system's text for the code. */
int error_system(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);

/* Hands the text to a public function's caller, who may not want it. Returns the code. */
int error_export(const struct error *error, char *message, size_t size);
