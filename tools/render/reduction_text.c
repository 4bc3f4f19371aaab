#include "render/reduction_text.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

#include "analysis/duration_text.h"
#include "base/escape.h"

enum { MAX_LINES_OF_A_KIND = 8 };

static const char *const kind_names[STANDOUT_KINDS] = {"late", "slow", "failed"};

static void add_standout(struct buffer *out, const struct reduction *reduction,
                         const struct reduced_rank *rank, enum standout kind)
{
    const struct sidetrace_report *report = rank->report;
    buffer_printf(out, "  %-7s", kind_names[kind]);
    if (report->rank >= 0)
        buffer_printf(out, "rank %" PRId64 "%s", report->rank, report->host[0] ? " on " : "");
    terminal_add_text(out, text_of(report->host));
    if (kind == STANDOUT_LATE) {
        buffer_printf(out, ": reaches the collectives %s after the others\n",
                      duration_text(rank->lateness.late_ns).text);
    } else if (kind == STANDOUT_SLOW) {
        buffer_printf(out, ": a step takes %s, and %s on the median rank\n",
                      duration_text(rank->summary->median_ns).text,
                      duration_text(reduction->median_ns).text);
    } else if (report->outcome == SIDETRACE_OUTCOME_RUNNING) {
        buffer_add_string(out, ": its trace was left unconverted\n");
    } else {
        buffer_printf(out, ": %s (", sidetrace_outcome_name(report->outcome));
        terminal_add_text(out, text_of(report->reason));
        buffer_add_string(out, ")\n");
    }
}

/* Those whose traces are here come first, since they are the worst. */
static void add_standouts(struct buffer *out, const struct reduction *reduction, enum standout kind)
{
    size_t count = 0;
    for (int has_trace = 1; has_trace >= 0; has_trace--)
        for (size_t at = 0; at < reduction->count; at++) {
            const struct reduced_rank *rank = &reduction->ranks[at];
            if (rank->stands_out[kind] && (rank->report->output[0] != '\0') == has_trace &&
                count++ < MAX_LINES_OF_A_KIND)
                add_standout(out, reduction, rank, kind);
        }
    if (count > MAX_LINES_OF_A_KIND)
        buffer_printf(out, "  %-7sand %zu more; --json lists them\n", kind_names[kind],
                      count - MAX_LINES_OF_A_KIND);
}

static bool is_of_the_rest(const struct reduced_rank *rank)
{
    return reduced_rank_has_steps(rank) && !reduced_rank_stands_out(rank);
}

/* `offset` is that of a duration in a summary. `values` has room for each rank's. */
static void add_spread(struct buffer *out, const struct reduction *reduction, const char *name,
                       size_t offset, int64_t *values)
{
    size_t count = 0;
    int64_t most_ns = 0;
    int64_t highest = 0;
    for (size_t at = 0; at < reduction->count; at++) {
        const struct reduced_rank *rank = &reduction->ranks[at];
        if (!is_of_the_rest(rank))
            continue;
        memcpy(&values[count], (const char *)rank->summary + offset, sizeof *values);
        highest = values[count] > most_ns ? rank->report->rank : highest;
        most_ns = MAX(most_ns, values[count]);
        count++;
    }
    sort_integers(values, count);
    if (most_ns > 0)
        buffer_printf(out, "  %-20s %10s %10s %10s  rank %" PRId64 "\n", name,
                      duration_text(values[0]).text, duration_text(values[(count - 1) / 2]).text,
                      duration_text(most_ns).text, highest);
}

static void add_the_rest(struct buffer *out, const struct reduction *reduction, size_t count)
{
    int64_t *values = calloc(count, sizeof *values);
    char title[48];
    out->failed |= !values;
    if (!values)
        return;
    snprintf(title, sizeof title, "%zu %srank%s", count, count < reduction->count ? "other " : "",
             count == 1 ? "" : "s");
    buffer_printf(out, "%-22s %10s %10s %10s\n", title, "LEAST", "MEDIAN", "MOST");
    add_spread(out, reduction, "median step", offsetof(struct rank_summary, median_ns), values);
    add_spread(out, reduction, "longest step", offsetof(struct rank_summary, longest_ns), values);
    add_spread(out, reduction, "data wait a step", offsetof(struct rank_summary, data_wait_ns),
               values);
    add_spread(out, reduction, "collectives a step",
               offsetof(struct rank_summary, communication_ns), values);
    free(values);
}

void reduction_add_text(struct buffer *out, const struct reduction *reduction)
{
    size_t standing_out = 0;
    size_t rest = 0;
    size_t communicating = 0;
    for (size_t at = 0; at < reduction->count; at++) {
        const struct reduced_rank *rank = &reduction->ranks[at];
        standing_out += reduced_rank_stands_out(rank);
        rest += is_of_the_rest(rank);
        communicating += rank->summary && rank->summary->stay_count > 0;
    }
    buffer_printf(out, "Ranks that stand out: %zu of %zu.\n", standing_out, reduction->count);
    for (enum standout kind = 0; kind < STANDOUT_KINDS; kind++)
        add_standouts(out, reduction, kind);
    if (rest > 0)
        add_the_rest(out, reduction, rest);
    if (standing_out + rest < reduction->count)
        buffer_printf(out, "Not compared, for lack of a whole step: %zu.\n",
                      reduction->count - standing_out - rest);
    if (communicating > 1 && reduction->compared_steps == 0)
        buffer_add_string(out, "Who is late is not known: the ranks' collectives share no step.\n");
    buffer_add_byte(out, '\n');
}

void reduction_emit_rank(struct json_emitter *json, const struct reduction *reduction,
                         const struct reduced_rank *rank)
{
    json_emit_array(json, "stands_out");
    for (enum standout kind = 0; kind < STANDOUT_KINDS; kind++)
        if (rank->stands_out[kind])
            json_emit_string(json, NULL, kind_names[kind]);
    json_end_array(json);
    if (!reduced_rank_has_steps(rank)) {
        json_emit_null(json, "summary");
        return;
    }
    json_emit_object(json, "summary");
    json_emit_integer(json, "steps", rank->summary->whole_steps);
    json_emit_fixed(json, "median_step_seconds", rank->summary->median_ns, 9);
    json_emit_fixed(json, "longest_step_seconds", rank->summary->longest_ns, 9);
    json_emit_fixed(json, "data_wait_seconds", rank->summary->data_wait_ns, 9);
    json_emit_fixed(json, "collective_seconds", rank->summary->communication_ns, 9);
    if (reduction->compared_steps > 0 && rank->steps.count > 0)
        json_emit_fixed(json, "late_seconds", rank->lateness.late_ns, 9);
    else
        json_emit_null(json, "late_seconds");
    json_end_object(json);
}
