#include "render/history_text.h"

#include <inttypes.h>
#include <math.h>

#include "analysis/duration_text.h"
#include "base/escape.h"

enum { LISTED_RANKS = 8 };

static void add_time(struct buffer *out, int64_t unix_ns)
{
    char text[40] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){unix_ns / SECOND}, &parts))
        strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S UTC", &parts);
    buffer_add_string(out, text);
}

static void add_ranks(struct buffer *out, const struct history *history, const struct shift *shifts,
                      size_t count)
{
    if (count > 1 && count == history->ranks.count) {
        buffer_printf(out, "all %zu ranks", count);
        return;
    }
    buffer_add_string(out, count > 1 ? "ranks " : "rank ");
    for (size_t at = 0; at < MIN(count, LISTED_RANKS); at++)
        buffer_printf(out, "%s%" PRId64, at > 0 ? ", " : "", shifts[at].rank);
    if (count > LISTED_RANKS)
        buffer_printf(out, " and %zu more", count - LISTED_RANKS);
}

static void add_cause(struct buffer *out, const struct history *history,
                      const struct history_change *change)
{
    static const char *const names[] = {"the wait for data", "garbage collection",
                                        "the wait for a CPU", "the time in collectives",
                                        "CPU time"};
    const struct shift *shift = change->shifts;
    buffer_add_string(out, " On ");
    add_ranks(out, history, shift, change->cause_count);
    if (shift->part == SHIFT_OTHER)
        buffer_add_string(out, ", no measured part explains it: the thread waits for something "
                               "else, such as a GPU, a file or a lock.");
    else
        buffer_printf(out, ", %s went from %s to %s a step.", names[shift->part],
                      duration_text(shift->before.parts_ns[shift->part]).text,
                      duration_text(shift->after.parts_ns[shift->part]).text);
    size_t waiting = 0;
    for (size_t at = change->cause_count; at < change->count; at++)
        waiting += shift[at].part == SHIFT_COLLECTIVE;
    size_t others = waiting > 0 ? waiting : change->count - change->cause_count;
    if (others > 0)
        buffer_printf(out, " %zu other rank%s %s.", others, others > 1 ? "s" : "",
                      waiting == 0             ? "changed with it"
                      : shift_is_slower(shift) ? "waited longer in collectives"
                                               : "waited less in collectives");
    double before = (double)shift->before.resident_bytes,
           after = (double)shift->after.resident_bytes;
    if (MAX(before, after) > 1.2 * MIN(before, after))
        buffer_printf(out, " Memory went from %s to %s.", amount_text(before, "B").text,
                      amount_text(after, "B").text);
}

void change_add_message(struct buffer *out, const struct history *history,
                        const struct history_change *change)
{
    const struct shift *shift = change->shifts;
    int64_t before_ns = shift->before.step_ns, after_ns = shift->after.step_ns;
    buffer_printf(out, "Steps became %.0f%% %s at step %" PRId64,
                  100 * fabs(share_of(after_ns - before_ns, before_ns)),
                  shift_is_slower(shift) ? "slower" : "faster", shift->step);
    if (shift->within_steps > 0)
        buffer_printf(out, ", give or take %" PRId64, shift->within_steps);
    buffer_add_string(out, " (");
    add_time(out, shift->unix_ns);
    buffer_printf(out, "%s): from %s to %s.", shift->is_at_restart ? ", at a restart" : "",
                  duration_text(before_ns).text, duration_text(after_ns).text);
    add_cause(out, history, change);
}

/* As a word that can be pasted into a shell. */
static void add_word(struct buffer *out, const char *path)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-";
    const char *quote = path[strspn(path, plain)] ? "'" : "";
    buffer_printf(out, " %s", quote);
    for (; *path; path++)
        buffer_add(out, *path == '\'' ? "'\\''" : path, *path == '\'' ? 4 : 1);
    buffer_add_string(out, quote);
}

void change_add_advice(struct buffer *out, const struct history_change *change)
{
    if (change->before && change->after) {
        buffer_add_string(out, "Compare the captures before and after: sidetrace diff");
        add_word(out, change->before->path);
        add_word(out, change->after->path);
    } else if (change->after) {
        buffer_add_string(out, "There is a capture only after it: sidetrace summary");
        add_word(out, change->after->path);
    } else if (change->before) {
        buffer_add_string(out, "Take a capture with `sidetrace capture`, and give `sidetrace diff` "
                               "that and this earlier one:");
        add_word(out, change->before->path);
    } else {
        buffer_add_string(out, "There is no capture to compare. `sidetrace capture` takes one now, "
                               "and `run --on-slowdown 10%` takes them before and after.");
    }
}

static double size_of(const struct history_change *change)
{
    return fabs(log(share_of(change->shifts->after.step_ns, change->shifts->before.step_ns)));
}

static bool is_among_largest(const struct history *history, const struct history_change *change,
                             size_t top)
{
    size_t larger = 0;
    double size = size_of(change);
    for (size_t at = 0; at < history->changes.count && larger < top; at++)
        larger += size_of(&history->changes.items[at]) > size;
    return larger < top;
}

static void add_changes(struct buffer *out, const struct history *history, size_t top)
{
    size_t shown = 0;
    ARRAY_EACH (change, &history->changes) {
        if (!is_among_largest(history, change, top))
            continue;
        struct buffer advice = {0};
        buffer_printf(out, "%zu. ", ++shown);
        change_add_message(out, history, change);
        buffer_add_string(out, "\n   ");
        change_add_advice(&advice, change);
        terminal_add_text(out, buffer_text(&advice));
        buffer_add_byte(out, '\n');
        out->failed |= advice.failed;
        buffer_free(&advice);
    }
    if (history->changes.count == 0)
        buffer_add_string(out, "No lasting change of the step time was found.\n");
    else if (shown < history->changes.count)
        buffer_printf(out, "Smaller changes: %zu (--top N shows more).\n",
                      history->changes.count - shown);
}

static void add_rank_table(struct buffer *out, const struct history *history)
{
    static const enum row_field means[] = {ROW_DURATION_NS, ROW_DATA_NS,     ROW_COLLECTIVE_NS,
                                           ROW_CPU_NS,      ROW_CPU_WAIT_NS, ROW_GC_NS};
    int64_t lost = 0;
    buffer_printf(out, "\nThe mean step:\n%4s %9s %8s %9s %9s %11s %9s %9s %9s %9s %11s  %s\n",
                  "rank", "steps", "restarts", "step", "data", "collectives", "CPU", "CPU wait",
                  "GC", "longest", "peak memory", "host");
    ARRAY_EACH (rank, &history->ranks) {
        const int64_t *total = rank->total.of;
        buffer_printf(out, "%4" PRId64 " %9" PRId64 " %8" PRId64, rank->rank, total[ROW_STEPS],
                      rank_restarts(rank));
        for (size_t at = 0; at < COUNT_OF(means); at++)
            buffer_printf(out, " %*s", means[at] == ROW_COLLECTIVE_NS ? 11 : 9,
                          total[means[at]] ? duration_text(row_mean(&rank->total, means[at])).text
                                           : "-");
        buffer_printf(out, " %9s %11s  ", duration_text(total[ROW_LONGEST_NS]).text,
                      amount_text((double)total[ROW_RESIDENT_BYTES], "B").text);
        terminal_add_text(out, text_of(rank->host));
        buffer_add_byte(out, '\n');
        add_to(&lost, total[ROW_LOST]);
    }
    if (lost > 0)
        buffer_printf(out, "%" PRId64 " steps came too fast for the monitor, and are missing.\n",
                      lost);
}

void history_add_text(struct buffer *out, const struct history *history, size_t top)
{
    int64_t start_ns = NEVER, end_ns = 0;
    ARRAY_EACH (rank, &history->ranks) {
        start_ns = MIN(start_ns, rank->start_unix_ns);
        end_ns = MAX(end_ns, rank->total.of[ROW_END_UNIX_NS]);
    }
    buffer_printf(out, "History of %zu rank%s, from ", history->ranks.count,
                  history->ranks.count > 1 ? "s" : "");
    add_time(out, start_ns);
    buffer_add_string(out, " to ");
    add_time(out, end_ns);
    buffer_add_string(out, "\n\n");
    add_changes(out, history, top);
    add_rank_table(out, history);
}
