#include "flight/snapshot_reader.h"

#include <inttypes.h>

#include "flight/segments.h"
#include "flight/snapshot_workers.h"

static void explain_hang(struct buffer *out)
{
    struct thread_places places;
    if (!segments_find_places(&places))
        return;
    for (size_t at = 0; at < places.count && (at == 0 || places.items[at].inside[0]); at++) {
        buffer_printf(out, " Thread %" PRId64 " is ", places.items[at].tid);
        place_add_text(out, &places.items[at]);
        buffer_add_byte(out, '.');
    }
}

void snapshot_reader_prepare(void *state, struct drain *drain)
{
    struct snapshot_reader *reader = state;
    const struct snapshot_reason *reason = &reader->reason;
    const struct range *range = &reader->excerpt.range;
    struct sidetrace_report *report = &drain->additions;
    struct look look = {drain->asked, drain->request->last_ns, drain->request->last_steps,
                        reason->until_step - 1};
    int err = segments_take_excerpt(&reader->excerpt, &look, report);
    if (err) {
        error_system(&drain->start_error, err, "cannot copy the ring");
        return;
    }
    window_place_past(drain->window, range->from_ticks, range->until_ticks);
    range_add_facts(range, &drain->facts, report);
    struct buffer message = {0};
    buffer_add_string(&message, reason->message);
    if (reason->slow_step != 0)
        explain_slow_step(&reader->excerpt, reason->slow_step - 1, &message);
    else if (strcmp(reason->trigger, "hang") == 0)
        explain_hang(&message);
    COPY_STRING(report->trigger, reason->trigger[0] ? reason->trigger : "request");
    copy_text(report->trigger_message, sizeof report->trigger_message, buffer_text(&message));
    buffer_free(&message);
}

void snapshot_reader_begin(void *state, struct drain *drain)
{
    excerpt_add_checkpoints(&((struct snapshot_reader *)state)->excerpt, &drain->journal);
}

void snapshot_reader_end(void *state, struct drain *drain)
{
    struct excerpt *excerpt = &((struct snapshot_reader *)state)->excerpt;
    if (drain->has_journal) {
        excerpt_visit(excerpt, journal_add_records, &drain->journal);
        snapshot_add_workers(drain, &excerpt->range);
    }
    drain->journal.dropped += excerpt->dropped;
    excerpt_free(excerpt);
}
