/* What the fuzzers share. */
#pragma once

#include "analysis/summary.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define CHECK(condition) ((condition) ? (void)0 : check_failed(#condition, __FILE__, __LINE__))

_Noreturn void check_failed(const char *condition, const char *file, int line);

static inline struct text input_text(const uint8_t *data, size_t size)
{
    return (struct text){(const char *)data, size};
}

/* A descriptor at the start of a file in memory. */
int file_holding(struct text contents);

/* UTF-8 by the C library's judgement, with no control character of ASCII but the newline. */
void check_printable(struct text text);
/* Printable, and one JSON value. */
void check_json(struct text text);
/* If `encode_again` accepts the input, it gives one line of JSON, which it encodes as itself. */
void check_round_trip(struct text input,
                      bool (*encode_again)(struct text line, struct buffer *out));
/* Finishes the summary, checks both of its forms and frees it. */
void check_summary(struct summary *summary, const struct trace_info *info);
