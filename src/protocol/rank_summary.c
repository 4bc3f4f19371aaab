#include "protocol/rank_summary.h"

static void emit_row(struct json_emitter *json, const int64_t *numbers, size_t count)
{
    json_emit_array(json, NULL);
    for (size_t at = 0; at < count; at++)
        json_emit_integer(json, NULL, numbers[at]);
    json_end_array(json);
}

void rank_summary_emit(struct json_emitter *json, const char *key,
                       const struct rank_summary *summary)
{
    json_emit_object(json, key);
    json_emit_integer(json, "whole_steps", summary->whole_steps);
    json_emit_integer(json, "median_ns", summary->median_ns);
    json_emit_integer(json, "longest_ns", summary->longest_ns);
    json_emit_integer(json, "data_wait_ns", summary->data_wait_ns);
    json_emit_integer(json, "communication_ns", summary->communication_ns);
    json_emit_bool(json, "on_device", summary->communicates_on_device);
    json_emit_array(json, "steps");
    for (size_t at = 0; at < summary->step_count; at++) {
        const struct summary_step *step = &summary->steps[at];
        emit_row(json, (int64_t[]){step->number, step->communication_ns}, 2);
    }
    json_end_array(json);
    json_emit_array(json, "groups");
    for (size_t at = 0; at < summary->stay_count; at++) {
        const struct summary_stay *stay = &summary->stays[at];
        emit_row(json, (int64_t[]){stay->step, stay->group, stay->time_ns}, 3);
    }
    json_end_array(json);
    json_end_object(json);
}

static int64_t read_number(struct json *json)
{
    int64_t value = json_integer(json);
    if (value < 0 || value > MAX_SUMMARY_NUMBER)
        json_fail(json, "a number is out of range");
    return json->error ? 0 : value;
}

/* A later release may add columns. */
static void read_row(struct json *json, int64_t *numbers, size_t count)
{
    size_t at = 0;
    for (json_enter_array(json); json_next_item(json); at++)
        if (at < count)
            numbers[at] = read_number(json);
        else
            json_skip(json);
    if (at < count)
        json_fail(json, "a row is too short");
}

static void read_steps(struct json *json, struct rank_summary *summary)
{
    for (json_enter_array(json); json_next_item(json);) {
        int64_t row[2] = {0};
        read_row(json, row, COUNT_OF(row));
        if (summary->step_count > 0 && row[0] <= summary->steps[summary->step_count - 1].number)
            json_fail(json, "the steps are out of order");
        if (summary->step_count < MAX_SUMMARY_STEPS)
            summary->steps[summary->step_count++] = (struct summary_step){row[0], row[1]};
    }
}

static void read_stays(struct json *json, struct rank_summary *summary)
{
    for (json_enter_array(json); json_next_item(json);) {
        int64_t row[3] = {0};
        read_row(json, row, COUNT_OF(row));
        if (summary->stay_count < MAX_SUMMARY_STAYS)
            summary->stays[summary->stay_count++] = (struct summary_stay){row[0], row[1], row[2]};
    }
}

void rank_summary_read(struct json *json, struct rank_summary *summary)
{
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "whole_steps"))
            summary->whole_steps = read_number(json);
        else if (json_key_is(json, "median_ns"))
            summary->median_ns = read_number(json);
        else if (json_key_is(json, "longest_ns"))
            summary->longest_ns = read_number(json);
        else if (json_key_is(json, "data_wait_ns"))
            summary->data_wait_ns = read_number(json);
        else if (json_key_is(json, "communication_ns"))
            summary->communication_ns = read_number(json);
        else if (json_key_is(json, "on_device"))
            summary->communicates_on_device = json_bool(json);
        else if (json_key_is(json, "steps"))
            read_steps(json, summary);
        else if (json_key_is(json, "groups"))
            read_stays(json, summary);
        else
            json_skip(json);
    }
}
