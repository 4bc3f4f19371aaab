#include "cli/top_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <wchar.h>

#include "analysis/duration_text.h"
#include "analysis/frame_names.h"
#include "base/escape.h"
#include "base/map.h"
#include "cli/top_slowest.h"

enum column { RANK, HOST, PID, STEP, RATE, MEDIAN, SPREAD, MEMORY, WAITS, COLUMNS };

static const char *const titles[COLUMNS] = {"RANK",   "HOST",   "PID",    "STEP", "STEP/S",
                                            "MEDIAN", "SPREAD", "MEMORY", "WAITS"};

/* Each goes, in this order, if it leaves the line less room than that. */
static const struct {
    enum column column;
    size_t room;
} optional[] = {{PID, 48},    {MEDIAN, 36}, {HOST, 24}, {WAITS, 20},
                {MEMORY, 18}, {SPREAD, 18}, {STEP, 18}, {RATE, 12}};

enum { CELL_SIZE = 96, MAX_HOST_WIDTH = 20, GAP = 2, SHARE_WIDTH = 5 };

struct row {
    const struct watched_rank *rank;
    const struct sampled_line *line; /* or NULL */
    size_t position;                 /* in order of rank */
    uint64_t dullness;
    char cells[COLUMNS][CELL_SIZE];
};

/* The longest start of escaped text that takes at most `*columns`, which is set to what it takes.
 */
static struct text start_within(struct text text, size_t *columns)
{
    size_t at = 0;
    size_t used = 0;
    while (at < text.length) {
        size_t length =
            utf8_sequence_length((const unsigned char *)text.bytes + at, text.length - at);
        wchar_t character = 0;
        int width = 1;
        if (length > 0) { /* one that the locale does not know may be wide */
            bool is_known = mbrtowc(&character, text.bytes + at, length, &(mbstate_t){0}) == length;
            width = is_known && wcwidth(character) >= 0 ? wcwidth(character) : 2;
        }
        if (used + (size_t)width > *columns)
            break;
        used += (size_t)width;
        at += MAX(length, 1);
    }
    *columns = used;
    return (struct text){text.bytes, at};
}

static size_t width_of(struct text text)
{
    size_t columns = SIZE_MAX;
    start_within(text, &columns);
    return columns;
}

/* Escapes it, and ends it with '~' if it is cut. */
static void add_within(struct buffer *out, struct text text, size_t columns)
{
    struct buffer escaped = {0};
    terminal_add_text(&escaped, text);
    bool is_cut = columns > 0 && width_of(buffer_text(&escaped)) > columns;
    columns -= is_cut;
    struct text start = start_within(buffer_text(&escaped), &columns);
    buffer_add(out, start.bytes, start.length);
    buffer_add_string(out, is_cut ? "~" : "");
    out->failed |= escaped.failed;
    buffer_free(&escaped);
}

/* Also empties the line. */
static void end_line(struct buffer *out, struct buffer *line, size_t columns)
{
    add_within(out, buffer_text(line), columns);
    buffer_add_byte(out, '\n');
    out->failed |= line->failed;
    buffer_free(line);
}

static size_t percent(size_t part, size_t whole)
{
    return (100 * part + whole / 2) / MAX(whole, 1);
}

/* Such as "48.1-53.0 ms". */
static void format_spread(char *cell, const struct recent_steps *recent)
{
    struct duration_text low = duration_text(recent->p10_ns);
    struct duration_text high = duration_text(recent->p90_ns);
    size_t digits = strcspn(low.text, " ");
    if (ends_with(high.text, low.text + digits))
        low.text[digits] = '\0';
    snprintf(cell, CELL_SIZE, "%s-%s", low.text, high.text);
}

static void fill_cells(struct row *row, bool is_slowest)
{
    const struct watched_rank *rank = row->rank;
    const struct job_status *status = &rank->process.status;
    for (enum column column = RANK; column < COLUMNS; column++)
        COPY_STRING(row->cells[column], "-");
    if (status->process.rank >= 0)
        snprintf(row->cells[RANK], CELL_SIZE, "%s%" PRId64, is_slowest ? "*" : "",
                 status->process.rank);
    struct buffer host = {0};
    add_within(&host, text_of(status->process.host), MAX_HOST_WIDTH);
    if (host.length > 0)
        copy_text(row->cells[HOST], CELL_SIZE, utf8_start(buffer_text(&host), CELL_SIZE - 1));
    buffer_free(&host);
    if (status->process.pid >= 0)
        snprintf(row->cells[PID], CELL_SIZE, "%" PRId64, status->process.pid);
    if (status->step >= 0)
        snprintf(row->cells[STEP], CELL_SIZE, "%" PRId64, status->step);
    if (!rank_answers(rank))
        return;
    double rate = steps_per_second(rank);
    if (rate >= 0)
        snprintf(row->cells[RATE], CELL_SIZE, rate >= 99.95 || rate == 0 ? "%.0f" : "%#.3g", rate);
    if (status->vitals.recent.count > 0) {
        COPY_STRING(row->cells[MEDIAN], duration_text(status->vitals.recent.median_ns).text);
        format_spread(row->cells[SPREAD], &status->vitals.recent);
    }
    if (status->vitals.resident_bytes > 0)
        COPY_STRING(row->cells[MEMORY],
                    amount_text((double)status->vitals.resident_bytes, "B").text);
    if (rank->samples.count > 0)
        snprintf(row->cells[WAITS], CELL_SIZE, "%zu%%",
                 percent(rank->samples.waiting, rank->samples.count));
}

/* Where room is short, the function goes, then the state, and then the end of the file's name. */
static void add_place(struct buffer *out, const struct sampled_line *line, size_t room)
{
    struct buffer place = {0};
    struct buffer whole = {0};
    const char *state = thread_state_text(commonest_state(line));
    place_add_line(&place, &line->place, line->is_users);
    terminal_add_text(&whole, buffer_text(&place));
    size_t width = width_of(buffer_text(&whole));
    buffer_add_string(&whole, " in ");
    terminal_add_text(&whole, line->place.function);
    buffer_printf(&whole, ", %s", state);
    const char *colon = memrchr(buffer_text(&place).bytes, ':', place.length);
    size_t name_length = colon ? (size_t)(colon - place.bytes) : 0;
    struct text number = text_from(buffer_text(&place), name_length);
    if (width_of(buffer_text(&whole)) <= room) {
        buffer_add(out, whole.bytes, whole.length);
    } else {
        add_within(out, (struct text){buffer_text(&place).bytes, name_length},
                   room - MIN(room, number.length));
        buffer_add(out, number.bytes, number.length);
        if (width + strlen(", waiting~") <= room)
            buffer_printf(out, ", %s", state);
    }
    out->failed |= place.failed || whole.failed;
    buffer_free(&place);
    buffer_free(&whole);
}

static void add_last_cell(struct buffer *out, const struct row *row, size_t room)
{
    const struct watched_rank *rank = row->rank;
    if (!rank_answers(rank)) {
        if (rank->process.status.process.rank < 0 && rank->process.address[0])
            buffer_printf(out, "%s: ", rank->process.address);
        buffer_add_string(out, rank->process.error.text);
    } else if (row->line) {
        buffer_printf(out, "%3zu%% ", percent(row->line->count, rank->samples.count));
        add_place(out, row->line, room - MIN(room, SHARE_WIDTH));
    } else {
        buffer_add_string(out, rank->no_stacks[0] ? rank->no_stacks : "-");
    }
}

/* Returns the room that is left for the line. A column that is not shown has no width. */
static size_t lay_out(size_t widths[COLUMNS], const struct row *rows, size_t count, size_t columns)
{
    bool has_hosts = false;
    size_t used = 0;
    for (size_t at = 0; at < count; at++)
        has_hosts |= rows[at].rank->process.address[0] != '\0';
    for (enum column column = RANK; column < COLUMNS; column++) {
        widths[column] = strlen(titles[column]);
        for (size_t at = 0; at < count; at++)
            widths[column] = MAX(widths[column], width_of(text_of(rows[at].cells[column])));
        widths[column] = column == HOST && !has_hosts ? 0 : widths[column];
        used += widths[column] > 0 ? widths[column] + GAP : 0;
    }
    for (size_t at = 0; at < COUNT_OF(optional); at++) {
        size_t *width = &widths[optional[at].column];
        if (*width > 0 && used + optional[at].room > columns) {
            used -= *width + GAP;
            *width = 0;
        }
    }
    return columns - MIN(columns, used);
}

/* With no row, the titles. */
static void add_cells(struct buffer *line, const struct row *row, const size_t widths[COLUMNS])
{
    for (enum column column = RANK; column < COLUMNS; column++) {
        const char *cell = row ? row->cells[column] : titles[column];
        if (widths[column] > 0)
            buffer_printf(line, "%*s%s%*s", (int)(widths[column] - width_of(text_of(cell))), "",
                          cell, GAP, "");
    }
}

static uint64_t line_key(const struct sampled_line *line)
{
    return line ? hash_add(hash_text(line->place.file), line->place.line) : 0;
}

static int by_interest(const void *left, const void *right)
{
    const struct row *one = left;
    const struct row *other = right;
    if (one->dullness != other->dullness)
        return one->dullness < other->dullness ? -1 : 1;
    return one->position < other->position ? -1 : 1;
}

/* The slowest, the silent, the stalled, and the rest; in each, those on the rarest line first. */
static void sort_by_interest(struct row *rows, size_t count, const struct watched_rank *slowest)
{
    struct map sharers = {0};
    for (const struct row *row = rows; row < rows + count; row++)
        map_put(&sharers, line_key(row->line), map_get(&sharers, line_key(row->line)) + 1);
    for (struct row *row = rows; row < rows + count; row++) {
        uint64_t kind = row->rank == slowest         ? 0
                        : !rank_answers(row->rank)   ? 1
                        : rank_is_stalled(row->rank) ? 2
                                                     : 3;
        row->dullness = kind << 32 | (row->line ? map_get(&sharers, line_key(row->line)) : count);
    }
    map_free(&sharers);
    qsort(rows, count, sizeof *rows, by_interest);
}

static void add_heading(struct buffer *line, const struct watched_job *job)
{
    size_t count = job->ranks.count;
    size_t silent = 0;
    size_t stalled = 0;
    int64_t stalled_ns = NEVER;
    for (size_t at = 0; at < count; at++) {
        const struct watched_rank *rank = job->ranks.items[at];
        silent += !rank_answers(rank);
        stalled += rank_is_stalled(rank);
        if (rank_is_stalled(rank))
            stalled_ns = MIN(stalled_ns, rank->process.status.vitals.in_step_ns);
    }
    buffer_printf(line, "%zu rank%s", count - silent, count - silent == 1 ? "" : "s");
    if (silent > 0)
        buffer_printf(line, ", %zu not reached", silent);
    if (stalled > 0)
        buffer_printf(line, ", %zu with no step for %" PRId64 " s", stalled, stalled_ns / SECOND);
    buffer_add_string(line, count == 0 ? "; waiting for a job" : "");
}

static void add_verdict(struct buffer *line, struct slowest slowest)
{
    if (slowest.rank)
        buffer_printf(line, "Slowest: rank %" PRId64 ", %s",
                      slowest.rank->process.status.process.rank,
                      slowest.is_awaited ? "the others wait for it" : "its steps are longest");
}

void top_table_add_text(struct buffer *out, const struct watched_job *job, struct screen_size size)
{
    size_t count = job->ranks.count;
    struct row *rows = calloc(count + 1, sizeof *rows);
    if (!rows) {
        out->failed = true;
        return;
    }
    struct slowest slowest = find_slowest(job);
    for (size_t at = 0; at < count; at++) {
        const struct watched_rank *rank = job->ranks.items[at];
        rows[at] = (struct row){rank, commonest_line(&rank->samples), .position = at};
        fill_cells(&rows[at], rank == slowest.rank);
    }
    size_t widths[COLUMNS];
    size_t room = lay_out(widths, rows, count, size.columns);
    struct buffer line = {0};
    size_t rows_left = size.rows;
    if (size.rows >= 6) { /* a lower window has room only for ranks */
        add_heading(&line, job);
        end_line(out, &line, size.columns);
        add_verdict(&line, slowest);
        end_line(out, &line, size.columns);
        add_cells(&line, NULL, widths);
        buffer_add_string(&line, "TOP LINE");
        end_line(out, &line, size.columns);
        rows_left -= 3;
    }
    size_t shown = count <= rows_left ? count : MAX(rows_left - 1, 1);
    if (shown < count)
        sort_by_interest(rows, count, slowest.rank);
    for (size_t at = 0; at < shown; at++) {
        add_cells(&line, &rows[at], widths);
        add_last_cell(&line, &rows[at], room);
        end_line(out, &line, size.columns);
    }
    if (shown < count && shown < rows_left) {
        buffer_printf(&line, "and %zu more; --once shows all", count - shown);
        end_line(out, &line, size.columns);
    }
    free(rows);
}
