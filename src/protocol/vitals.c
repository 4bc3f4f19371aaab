#include "protocol/vitals.h"

void vitals_emit_members(struct json_emitter *json, const struct vitals *vitals)
{
    const struct recent_steps *recent = &vitals->recent;
    if (recent->count > 0) {
        json_emit_object(json, "recent_steps");
        json_emit_integer(json, "count", recent->count);
        json_emit_fixed(json, "mean_seconds", recent->mean_ns, 9);
        json_emit_fixed(json, "p10_seconds", recent->p10_ns, 9);
        json_emit_fixed(json, "median_seconds", recent->median_ns, 9);
        json_emit_fixed(json, "p90_seconds", recent->p90_ns, 9);
        json_emit_fixed(json, "max_seconds", recent->max_ns, 9);
        json_end_object(json);
    } else {
        json_emit_null(json, "recent_steps");
    }
    if (vitals->in_step_ns > 0)
        json_emit_fixed(json, "seconds_in_step", vitals->in_step_ns, 9);
    else
        json_emit_null(json, "seconds_in_step");
    json_emit_count_or_null(json, "resident_bytes",
                            vitals->resident_bytes > 0 ? vitals->resident_bytes : -1);
}

/* Bounded, so that small multiples of what another host says cannot overflow. */
static int64_t read_amount(struct json *json, int64_t scale)
{
    if (json_peek(json) != JSON_NUMBER) {
        json_skip(json);
        return 0;
    }
    int64_t value = json_scaled(json, scale);
    return value < 0 ? 0 : MIN(value, INT64_MAX / 16);
}

static void read_spread(struct json *json, struct recent_steps *recent)
{
    for (json_enter_object(json); json_next_key(json);) {
        if (json_key_is(json, "count"))
            recent->count = read_amount(json, 1);
        else if (json_key_is(json, "mean_seconds"))
            recent->mean_ns = read_amount(json, SECOND);
        else if (json_key_is(json, "p10_seconds"))
            recent->p10_ns = read_amount(json, SECOND);
        else if (json_key_is(json, "median_seconds"))
            recent->median_ns = read_amount(json, SECOND);
        else if (json_key_is(json, "p90_seconds"))
            recent->p90_ns = read_amount(json, SECOND);
        else if (json_key_is(json, "max_seconds"))
            recent->max_ns = read_amount(json, SECOND);
        else
            json_skip(json);
    }
    if (recent->count == 0)
        *recent = (struct recent_steps){0};
}

bool vitals_read_member(struct json *json, struct vitals *vitals)
{
    if (json_key_is(json, "recent_steps") && json_peek(json) == JSON_OBJECT)
        read_spread(json, &vitals->recent);
    else if (json_key_is(json, "seconds_in_step"))
        vitals->in_step_ns = read_amount(json, SECOND);
    else if (json_key_is(json, "resident_bytes"))
        vitals->resident_bytes = read_amount(json, 1);
    else
        return false;
    return true;
}
