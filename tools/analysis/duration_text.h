/* Durations as findings and tables show them. */
#pragma once

#include "base/util.h"

/* Such as "4.12 ms". */
struct duration_text {
    char text[32];
};

struct duration_text duration_text(int64_t duration_ns);
/* Likewise with a decimal prefix, such as "26.6 MB". `unit` is short. */
struct duration_text amount_text(double amount, const char *unit);
