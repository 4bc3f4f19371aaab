#include "render/history_json.h"

#include "base/json_emit.h"
#include "render/history_text.h"
#include "render/page_template.h"
#include "web/files.h"

static const char *const part_names[] = {"data", "gc", "cpu_wait", "collective", "cpu", "other"};
static const char *const part_keys[] = {"data_seconds", "gc_seconds", "cpu_wait_seconds",
                                        "collective_seconds", "cpu_seconds"};

static void emit_seconds(struct json_emitter *json, const char *key, int64_t time_ns)
{
    json_emit_fixed(json, key, time_ns, 9);
}

static void emit_rank(struct json_emitter *json, const struct rank_history *rank)
{
    const int64_t *total = rank->total.of;
    json_emit_object(json, NULL);
    json_emit_integer(json, "rank", rank->rank);
    json_emit_string_or_null(json, "host", rank->host);
    json_emit_integer(json, "steps", total[ROW_STEPS]);
    json_emit_integer(json, "lost_steps", total[ROW_LOST]);
    json_emit_integer(json, "restarts", rank_restarts(rank));
    json_emit_integer(json, "first_step", total[ROW_FIRST_STEP]);
    json_emit_integer(json, "last_step", total[ROW_LAST_STEP]);
    emit_seconds(json, "start_time", rank->start_unix_ns);
    emit_seconds(json, "end_time", total[ROW_END_UNIX_NS]);
    emit_seconds(json, "step_seconds", row_mean(&rank->total, ROW_DURATION_NS));
    for (size_t part = 0; part < SHIFT_OTHER; part++)
        emit_seconds(json, part_keys[part], row_mean(&rank->total, shift_fields[part]));
    emit_seconds(json, "longest_seconds", total[ROW_LONGEST_NS]);
    json_emit_integer(json, "resident_bytes", total[ROW_RESIDENT_BYTES]);
    json_end_object(json);
}

static void emit_level(struct json_emitter *json, const char *key, const struct step_level *level,
                       const struct history_capture *capture)
{
    json_emit_object(json, key);
    emit_seconds(json, "step_seconds", level->step_ns);
    for (size_t part = 0; part < SHIFT_OTHER; part++)
        emit_seconds(json, part_keys[part], level->parts_ns[part]);
    json_emit_integer(json, "resident_bytes", level->resident_bytes);
    json_emit_string_or_null(json, "capture", capture ? capture->path : NULL);
    json_end_object(json);
}

/* Frees it. */
static void emit_buffer(struct json_emitter *json, const char *key, struct buffer *text)
{
    json_emit_text(json, key, buffer_text(text));
    json->out->failed |= text->failed;
    buffer_free(text);
}

static void emit_change(struct json_emitter *json, const struct history *history,
                        const struct history_change *change)
{
    const struct shift *shift = change->shifts;
    json_emit_object(json, NULL);
    json_emit_integer(json, "step", shift->step);
    json_emit_integer(json, "within_steps", shift->within_steps);
    emit_seconds(json, "time", shift->unix_ns);
    json_emit_bool(json, "at_restart", shift->is_at_restart);
    json_emit_string(json, "part", part_names[shift->part]);
    json_emit_array(json, "ranks");
    for (size_t at = 0; at < change->cause_count; at++)
        json_emit_integer(json, NULL, shift[at].rank);
    json_end_array(json);
    emit_level(json, "before", &shift->before, change->before);
    emit_level(json, "after", &shift->after, change->after);
    struct buffer message = {0}, advice = {0};
    change_add_message(&message, history, change);
    emit_buffer(json, "message", &message);
    change_add_advice(&advice, change);
    emit_buffer(json, "advice", &advice);
    json_end_object(json);
}

static void emit_capture(struct json_emitter *json, const struct history_capture *capture)
{
    json_emit_object(json, NULL);
    json_emit_string(json, "path", capture->path);
    json_emit_integer(json, "rank", capture->rank);
    emit_seconds(json, "time", capture->unix_ns);
    json_emit_count_or_null(json, "first_step", capture->first_step);
    json_emit_count_or_null(json, "last_step", capture->last_step);
    json_emit_string_or_null(json, "trigger", capture->trigger);
    json_end_object(json);
}

/* Leaves the object open. */
static void emit_history(struct json_emitter *json, const struct history *history)
{
    const struct buffer *notes = &history->notes;
    json_emit_object(json, NULL);
    json_emit_string(json, "history", history->path);
    json_emit_array(json, "ranks");
    ARRAY_EACH (rank, &history->ranks)
        emit_rank(json, rank);
    json_end_array(json);
    json_emit_array(json, "changes");
    ARRAY_EACH (change, &history->changes)
        emit_change(json, history, change);
    json_end_array(json);
    json_emit_array(json, "warnings");
    for (size_t at = 0; at < notes->length; at += strlen(notes->bytes + at) + 1)
        json_emit_string(json, NULL, notes->bytes + at);
    json_end_array(json);
}

void history_add_json(struct buffer *out, const struct history *history)
{
    struct json_emitter json = json_spaced(out, json_add_bytes);
    emit_history(&json, history);
    json_emit_array(&json, "captures");
    ARRAY_EACH (capture, &history->captures)
        emit_capture(&json, capture);
    json_end_array(&json);
    json_end_object(&json);
}

/* history.js names these in the same order. */
static void emit_point(struct json_emitter *json, const struct history_row *point)
{
    json_emit_array(json, NULL);
    json_emit_fixed(json, NULL, point->of[ROW_END_UNIX_NS] / MILLISECOND, 3);
    json_emit_integer(json, NULL, point->of[ROW_FIRST_STEP]);
    json_emit_integer(json, NULL, point->of[ROW_LAST_STEP]);
    json_emit_integer(json, NULL, point->of[ROW_STARTS]);
    json_emit_integer(json, NULL, row_mean(point, ROW_DURATION_NS));
    for (size_t part = 0; part < SHIFT_OTHER; part++)
        json_emit_integer(json, NULL, row_mean(point, shift_fields[part]));
    json_emit_integer(json, NULL, point->of[ROW_LONGEST_NS]);
    json_emit_integer(json, NULL, point->of[ROW_RESIDENT_BYTES]);
    json_end_array(json);
}

void history_add_page(struct buffer *out, const struct history *history)
{
    struct buffer data = {0};
    struct json_emitter json = json_compact(&data, json_add_text);
    emit_history(&json, history);
    json_emit_array(&json, "points");
    ARRAY_EACH (rank, &history->ranks) {
        json_emit_array(&json, NULL);
        ARRAY_EACH (point, &rank->points)
            emit_point(&json, point);
        json_end_array(&json);
    }
    json_end_array(&json);
    json_end_object(&json);
    const struct text scripts[] = {web_elements_js, web_history_js};
    page_fill_template(out, TEXT("sidetrace history"), web_history_html, &data, scripts,
                       COUNT_OF(scripts));
    buffer_free(&data);
}
