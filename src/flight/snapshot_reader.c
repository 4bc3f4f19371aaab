#include "flight/snapshot_reader.h"

#include <inttypes.h>

#include "flight/recorder.h"
#include "runtime/lock.h"

static void explain_hang(struct buffer *out)
{
    struct thread_places places;
    if (!flight_find_places(&places))
        return;
    for (size_t at = 0; at < places.count && (at == 0 || places.items[at].inside[0]); at++) {
        buffer_printf(out, " Thread %" PRId64 " is ", places.items[at].tid);
        place_add_text(out, &places.items[at]);
        buffer_add_byte(out, '.');
    }
}

void look_back(sidetrace_capture *capture, struct excerpt *excerpt, struct error *error)
{
    const struct snapshot_reason *reason = &capture->reason;
    struct look look = {capture->asked, capture->request.last_ns, capture->request.last_steps,
                        reason->until_step - 1};
    int err = flight_take_excerpt(excerpt, &look);
    if (err) {
        error_system(error, err, "cannot copy the ring");
        return;
    }
    window_place_past(&capture->window, excerpt->range.from_ticks, excerpt->range.until_ticks);
    struct buffer message = {0};
    buffer_add_string(&message, reason->message);
    if (reason->slow_step != 0)
        explain_slow_step(excerpt, reason->slow_step - 1, &message);
    else if (strcmp(reason->trigger, "hang") == 0)
        explain_hang(&message);
    struct sidetrace_report known;
    flight_add_sources(&known);

    HOLD(&captures_lock);
    struct sidetrace_report *report = &capture->report;
    COPY_STRING(report->trigger, reason->trigger[0] ? reason->trigger : "request");
    copy_text(report->trigger_message, sizeof report->trigger_message, buffer_text(&message));
    report->reach_ns = excerpt->range.reach_ns;
    report->source_count = known.source_count;
    memcpy(report->sources, known.sources, sizeof report->sources);
    capture->source_error_stage = SIDETRACE_STAGE_COLLECT;
    buffer_free(&message);
}
