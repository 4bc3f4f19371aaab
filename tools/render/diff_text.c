#include "render/diff_text.h"

#include <stdio.h>

#include "analysis/extra_time.h"
#include "base/json_emit.h"
#include "model/place_json.h"
#include "render/summary_text.h"

static const char *const side_names[SIDES] = {"before", "after"};

static const char *status_of(const int64_t time_ns[SIDES], const bool is_there[SIDES])
{
    if (!is_there[BEFORE] || !is_there[AFTER])
        return is_there[BEFORE] ? "gone" : "new";
    int64_t growth = growth_ns(time_ns);
    return growth > 0 ? "slower" : growth < 0 ? "faster" : "same";
}

static const char *status_of_change(const struct change *change)
{
    return status_of(change->self_ns,
                     (bool[]){change->calls[BEFORE] > 0, change->calls[AFTER] > 0});
}

static const char *status_of_line(const struct line_change *line)
{
    return status_of(line->time_ns, (bool[]){line->time_ns[BEFORE] > 0, line->time_ns[AFTER] > 0});
}

static const char *cause_of_line(const struct diff *diff, const struct line_change *line)
{
    return cause_text(line->cause, true, diff->has_operators);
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
    const int64_t *median_ns = diff->time_ns[STATISTIC_MEDIAN];
    buffer_printf(out, "%s: %s -> %s (%s, %+.1f%%)\n",
                  diff->is_per_step ? "Median step" : "No whole steps; length of a trace",
                  duration_text(median_ns[BEFORE]).text, duration_text(median_ns[AFTER]).text,
                  growth_text(median_ns).text, 100 * growth_share(median_ns));
    for (enum side side = BEFORE; diff->is_per_step && side < SIDES; side++) {
        const struct step_spread *spread = &diff->job_totals[side].spread;
        buffer_printf(out, "  %-6s  %zu step%s, from %s to %s", side_names[side], spread->count,
                      spread->count == 1 ? "" : "s", duration_text(spread->shortest_ns).text,
                      duration_text(spread->longest_ns).text);
        if (spread->host_median_ns != spread->median_ns)
            buffer_printf(out, "; on the host, the median is %s",
                          duration_text(spread->host_median_ns).text);
        buffer_add_byte(out, '\n');
    }
    for (enum statistic at = STATISTIC_MEAN; at < STATISTICS; at++)
        if (diff_hides(diff, at))
            buffer_printf(out,
                          "Warning: the %s moved although the median did not: %s -> %s (%+.1f%%). "
                          "--fail-on %s checks it.\n",
                          at == STATISTIC_MEAN ? "mean" : "90th percentile",
                          duration_text(diff->time_ns[at][BEFORE]).text,
                          duration_text(diff->time_ns[at][AFTER]).text,
                          100 * growth_share(diff->time_ns[at]), statistic_name(at));
}

static void add_times(struct buffer *out, const int64_t time_ns[SIDES], const char *status)
{
    bool lacks[SIDES] = {strcmp(status, "new") == 0, strcmp(status, "gone") == 0};
    char share[32];
    if (!lacks[AFTER] && time_ns[BEFORE] > 0)
        snprintf(share, sizeof share, "%+.0f%%", 100 * growth_share(time_ns));
    else
        COPY_STRING(share, status);
    buffer_printf(out, "%10s %7s", growth_text(time_ns).text, share);
    for (enum side side = BEFORE; side < SIDES; side++)
        buffer_printf(out, " %10s", lacks[side] ? "-" : duration_text(time_ns[side]).text);
}

static void add_line_row(struct buffer *out, const struct diff *diff,
                         const struct line_change *line)
{
    const struct frame *frame = line->lines[line_change_side(line)];
    add_times(out, line->time_ns, status_of_line(line));
    buffer_printf(out, " %16s  %-4s  ", "-", "host");
    if (frame) {
        table_add_line(out, frame);
        table_add_callee(out, line->callee);
    }
    buffer_printf(out, "%s(%s)\n", frame ? " " : "", cause_of_line(diff, line));
}

static void add_row(struct buffer *out, const struct change *change)
{
    char calls[64];
    if (change->calls[BEFORE] == change->calls[AFTER])
        snprintf(calls, sizeof calls, "%g", change->calls[AFTER]);
    else
        snprintf(calls, sizeof calls, "%g -> %g", change->calls[BEFORE], change->calls[AFTER]);
    add_times(out, change->self_ns, status_of_change(change));
    buffer_printf(out, " %16s  %-4s  ", calls,
                  change->kind == CALL_DEVICE_WORK ? "GPU"
                  : change->kind == CALL_XLA_OP    ? "XLA"
                                                   : "host");
    if (change->kind == CALL_DEVICE_WORK)
        table_add_kernel(out, *change->name);
    else
        table_add_operation(out, *change->name, change->module);
    buffer_add_byte(out, '\n');
}

void diff_add_table(struct buffer *out, const struct diff *diff, size_t top)
{
    add_headline(out, diff);
    size_t count = diff->changes.count + diff->lines.count;
    if (count == 0) {
        buffer_add_string(out, "\nNo operator or kernel changed.\n");
        return;
    }
    buffer_printf(out, "\nSelf time and calls per %s:\n%10s %7s %10s %10s %16s  %-4s  %s\n",
                  diff->is_per_step ? "step" : "trace", "CHANGE", "%", "BEFORE", "AFTER", "CALLS",
                  "ON", "NAME");
    size_t new = 0;
    size_t gone = 0;
    for (size_t at = 0, lines = 0; at < count; at++) {
        size_t changes = at - lines;
        bool is_line = lines < diff->lines.count &&
                       (changes == diff->changes.count ||
                        llabs(growth_ns(diff->lines.items[lines].time_ns)) >
                            llabs(growth_ns(diff->changes.items[changes].self_ns)));
        const struct line_change *line = is_line ? &diff->lines.items[lines++] : NULL;
        if (at >= top) {
            const char *status =
                line ? status_of_line(line) : status_of_change(&diff->changes.items[changes]);
            new += strcmp(status, "new") == 0;
            gone += strcmp(status, "gone") == 0;
        } else if (line) {
            add_line_row(out, diff, line);
        } else {
            add_row(out, &diff->changes.items[changes]);
        }
    }
    if (count > top)
        buffer_printf(out, "and %zu smaller (%zu new, %zu gone), which --top shows\n", count - top,
                      new, gone);
}

static void add_times_json(struct json_emitter *json, const int64_t time_ns[SIDES])
{
    json_emit_fixed(json, "before_seconds", time_ns[BEFORE], 9);
    json_emit_fixed(json, "after_seconds", time_ns[AFTER], 9);
    json_emit_fixed(json, "change_seconds", growth_ns(time_ns), 9);
}

static void add_change_json(struct json_emitter *json, const struct change *change)
{
    json_emit_object(json, NULL);
    json_emit_text(json, "name", *change->name);
    if (change->module)
        json_emit_text(json, "module", *change->module);
    json_emit_string(json, "category", call_kind_name(change->kind));
    json_emit_string(json, "status", status_of_change(change));
    add_times_json(json, change->self_ns);
    json_emit_double(json, "before_calls", change->calls[BEFORE]);
    json_emit_double(json, "after_calls", change->calls[AFTER]);
    json_end_object(json);
}

static void add_line_json(struct json_emitter *json, const struct diff *diff,
                          const struct line_change *line)
{
    static const char *const causes[CAUSES] = {[CAUSE_PYTHON] = "python",
                                               [CAUSE_WAIT] = "waiting",
                                               [CAUSE_DATA] = "data",
                                               [CAUSE_GIL] = "gil",
                                               [CAUSE_GC] = "garbage_collection"};
    static const char *const keys[SIDES] = {"before_place", "after_place"};
    json_emit_object(json, NULL);
    json_emit_string(json, "cause",
                     line->cause == CAUSE_PYTHON && !diff->has_operators ? "running"
                                                                         : causes[line->cause]);
    json_emit_string(json, "status", status_of_line(line));
    add_times_json(json, line->time_ns);
    for (enum side side = BEFORE; side < SIDES; side++)
        place_emit(json, keys[side], line->lines[side] ? &line->lines[side]->place : NULL);
    json_end_object(json);
}

void diff_add_json(struct buffer *out, const struct diff *diff, size_t top)
{
    const int64_t *median_ns = diff->time_ns[STATISTIC_MEDIAN];
    struct json_emitter json = json_spaced(out, json_add_text);
    json_emit_object(&json, NULL);
    json_emit_string(&json, "per", diff->is_per_step ? "step" : "trace");
    json_emit_integer(&json, "before_steps", (int64_t)diff->job_totals[BEFORE].spread.count);
    json_emit_integer(&json, "after_steps", (int64_t)diff->job_totals[AFTER].spread.count);
    add_times_json(&json, median_ns);
    json_emit_double(&json, "change_share", growth_share(median_ns));
    for (enum statistic at = STATISTIC_MEAN; at < STATISTICS; at++) {
        json_emit_object(&json, statistic_name(at));
        add_times_json(&json, diff->time_ns[at]);
        json_emit_double(&json, "change_share", growth_share(diff->time_ns[at]));
        json_emit_bool(&json, "hidden_by_median", diff_hides(diff, at));
        json_end_object(&json);
    }
    json_emit_array(&json, "changes");
    for (size_t at = 0; at < MIN(top, diff->changes.count); at++)
        add_change_json(&json, &diff->changes.items[at]);
    json_end_array(&json);
    json_emit_array(&json, "lines");
    for (size_t at = 0; at < MIN(top, diff->lines.count); at++)
        add_line_json(&json, diff, &diff->lines.items[at]);
    json_end_array(&json);
    json_end_object(&json);
    buffer_add_byte(out, '\n');
}
