#include "flight/snapshot_reader.h"

#include "children/parent_side.h"
#include "flight/segments.h"
#include "flight/snapshot_hang.h"
#include "flight/snapshot_workers.h"
#include "memory/live_blocks.h"

static bool is_hang(const struct snapshot_reason *reason)
{
    return reason->slow_step == 0 && strcmp(reason->trigger, "hang") == 0;
}

static void write_message(const struct snapshot_reader *reader, const char *workers_prefix,
                          struct sidetrace_report *report)
{
    struct buffer message = {0};
    buffer_add_string(&message, reader->reason.message);
    if (reader->reason.slow_step != 0)
        explain_slow_step(&reader->excerpt, reader->reason.slow_step - 1, &message);
    else if (is_hang(&reader->reason))
        explain_hang(&message, workers_prefix);
    copy_text(report->trigger_message, sizeof report->trigger_message, buffer_text(&message));
    buffer_free(&message);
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
    if (!live_blocks_describe(&reader->holders, strcmp(reason->trigger, FAILURE_TRIGGER) == 0))
        buffer_free(&reader->holders);
    window_place_past(drain->window, range->from_ticks, range->until_ticks);
    range_add_facts(range, &drain->facts, report);
    COPY_STRING(report->trigger, reason->trigger[0] ? reason->trigger : "request");
    write_message(reader, NULL, report);
}

void snapshot_reader_begin(void *state, struct drain *drain)
{
    excerpt_add_checkpoints(&((struct snapshot_reader *)state)->excerpt, &drain->journal);
}

void snapshot_reader_end(void *state, struct drain *drain)
{
    struct snapshot_reader *reader = state;
    struct excerpt *excerpt = &reader->excerpt;
    /* Only now is there a place for the workers' answers. */
    if (drain->has_journal && is_hang(&reader->reason) && children_exist())
        write_message(reader, drain->destination.journal, &drain->additions);
    if (drain->has_journal && reader->holders.length > 0)
        journal_add_metadata(&drain->journal, HOLDERS_KEY, buffer_text(&reader->holders),
                             excerpt->range.until_ticks);
    buffer_free(&reader->holders);
    if (drain->has_journal) {
        excerpt_visit(excerpt, journal_add_records, &drain->journal);
        snapshot_add_workers(drain, &excerpt->range);
    }
    drain->journal.dropped += excerpt->dropped;
    excerpt_free(excerpt);
}
