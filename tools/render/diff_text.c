#include "render/diff_text.h"

#include <stdio.h>

#include "base/escape.h"
#include "render/summary_text.h"

static const char *const side_names[SIDES] = {"before", "after"};

static const char *status_of(const struct change *change)
{
    if (change->calls[BEFORE] == 0 || change->calls[AFTER] == 0)
        return change->calls[BEFORE] == 0 ? "new" : "gone";
    int64_t growth = growth_ns(change->self_ns);
    return growth > 0 ? "slower" : growth < 0 ? "faster" : "same";
}

static struct duration_text growth_text(const int64_t time_ns[SIDES])
{
    struct duration_text result;
    int64_t growth = growth_ns(time_ns);
    snprintf(result.text, sizeof result.text, "%c%.30s", growth < 0 ? '-' : '+',
             duration_text(llabs(growth)).text);
    return result;
}

static void add_headline(struct buffer *out, const struct diff *diff)
{
    buffer_printf(out, "%s: %s -> %s (%s, %+.1f%%)\n",
                  diff->is_per_step ? "Median step" : "No whole steps; length of a trace",
                  duration_text(diff->time_ns[BEFORE]).text,
                  duration_text(diff->time_ns[AFTER]).text, growth_text(diff->time_ns).text,
                  100 * growth_share(diff->time_ns));
    for (enum side side = BEFORE; diff->is_per_step && side < SIDES; side++) {
        const struct step_spread *spread = &diff->job_totals[side].spread;
        buffer_printf(out, "  %-6s  %zu step%s, from %s to %s\n", side_names[side], spread->count,
                      spread->count == 1 ? "" : "s", duration_text(spread->shortest_ns).text,
                      duration_text(spread->longest_ns).text);
    }
}

static void add_row(struct buffer *out, const struct change *change)
{
    char share[32];
    char calls[64];
    if (change->calls[AFTER] > 0 && change->self_ns[BEFORE] > 0)
        snprintf(share, sizeof share, "%+.0f%%", 100 * growth_share(change->self_ns));
    else
        COPY_STRING(share, status_of(change));
    if (change->calls[BEFORE] == change->calls[AFTER])
        snprintf(calls, sizeof calls, "%g", change->calls[AFTER]);
    else
        snprintf(calls, sizeof calls, "%g -> %g", change->calls[BEFORE], change->calls[AFTER]);
    buffer_printf(out, "%10s %7s", growth_text(change->self_ns).text, share);
    for (enum side side = BEFORE; side < SIDES; side++)
        buffer_printf(out, " %10s",
                      change->calls[side] > 0 ? duration_text(change->self_ns[side]).text : "-");
    buffer_printf(out, " %16s  %-4s  ", calls, change->kind == CALL_DEVICE_WORK ? "GPU" : "host");
    table_add_name(out, *change->name);
    buffer_add_byte(out, '\n');
}

void diff_add_table(struct buffer *out, const struct diff *diff, size_t top)
{
    add_headline(out, diff);
    if (diff->changes.count == 0) {
        buffer_add_string(out, "\nNo operator or kernel changed.\n");
        return;
    }
    buffer_printf(out, "\nSelf time and calls per %s:\n%10s %7s %10s %10s %16s  %-4s  %s\n",
                  diff->is_per_step ? "step" : "trace", "CHANGE", "%", "BEFORE", "AFTER", "CALLS",
                  "ON", "NAME");
    size_t new = 0;
    size_t gone = 0;
    for (size_t at = 0; at < diff->changes.count; at++) {
        const struct change *change = &diff->changes.items[at];
        if (at < top) {
            add_row(out, change);
        } else {
            new += change->calls[BEFORE] == 0;
            gone += change->calls[AFTER] == 0;
        }
    }
    if (diff->changes.count > top)
        buffer_printf(out, "and %zu smaller (%zu new, %zu gone), which --top shows\n",
                      diff->changes.count - top, new, gone);
}

static void add_times_json(struct buffer *out, const int64_t time_ns[SIDES])
{
    for (enum side side = BEFORE; side < SIDES; side++) {
        buffer_printf(out, ", \"%s_seconds\": ", side_names[side]);
        buffer_add_fixed(out, time_ns[side], 9);
    }
    buffer_add_string(out, ", \"change_seconds\": ");
    buffer_add_fixed(out, growth_ns(time_ns), 9);
}

void diff_add_json(struct buffer *out, const struct diff *diff, size_t top)
{
    buffer_printf(out, "{\"per\": \"%s\"", diff->is_per_step ? "step" : "trace");
    for (enum side side = BEFORE; side < SIDES; side++)
        buffer_printf(out, ", \"%s_steps\": %zu", side_names[side],
                      diff->job_totals[side].spread.count);
    add_times_json(out, diff->time_ns);
    buffer_add_string(out, ", \"change_share\": ");
    json_add_double(out, growth_share(diff->time_ns));
    buffer_add_string(out, ", \"changes\": [");
    for (size_t at = 0; at < MIN(top, diff->changes.count); at++) {
        const struct change *change = &diff->changes.items[at];
        buffer_printf(out, "%s{\"name\": ", at > 0 ? ", " : "");
        json_add_text(out, *change->name);
        buffer_printf(out, ", \"category\": \"%s\", \"status\": \"%s\"",
                      call_kind_name(change->kind), status_of(change));
        add_times_json(out, change->self_ns);
        for (enum side side = BEFORE; side < SIDES; side++) {
            buffer_printf(out, ", \"%s_calls\": ", side_names[side]);
            json_add_double(out, change->calls[side]);
        }
        buffer_add_byte(out, '}');
    }
    buffer_add_string(out, "]}\n");
}
