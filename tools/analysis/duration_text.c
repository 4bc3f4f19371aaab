#include "analysis/duration_text.h"

#include <stdio.h>

struct duration_text duration_text(int64_t duration_ns)
{
    struct duration_text result;
    int64_t unit_ns = duration_ns >= SECOND        ? SECOND
                      : duration_ns >= MILLISECOND ? MILLISECOND
                                                   : MICROSECOND;
    double value = (double)duration_ns / (double)unit_ns;
    snprintf(result.text, sizeof result.text, "%.*f %s",
             value >= 100  ? 0
             : value >= 10 ? 1
                           : 2,
             value,
             unit_ns == SECOND        ? "s"
             : unit_ns == MILLISECOND ? "ms"
                                      : "us");
    return result;
}

struct duration_text amount_text(double amount, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    struct duration_text result;
    size_t power = 0;
    for (; amount >= 999.5 && power + 1 < COUNT_OF(prefixes); power++)
        amount /= 1000;
    snprintf(result.text, sizeof result.text, "%.3g %s%s", amount, prefixes[power], unit);
    return result;
}
