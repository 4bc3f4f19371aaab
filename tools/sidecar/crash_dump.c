#include "sidecar/crash_dump.h"

#include <inttypes.h>

#include "capture/destination.h"
#include "flight/broadcast.h"
#include "model/report.h"
#include "render/output.h"
#include "ring/adopt.h"
#include "ring/excerpt.h"
#include "writers/convert.h"

#define CAUSE "The process died without exiting: of a signal, for lack of memory, or by _exit."

static void write_journal(const struct excerpt *excerpt, struct trace_info *info,
                          struct journal_writer *journal)
{
    const struct range *range = &excerpt->range;
    journal_add_info(journal, info);
    excerpt_add_checkpoints(excerpt, journal);
    excerpt_visit(excerpt, journal_add_records, journal);
    journal_add_checkpoint(journal, &(struct checkpoint){range->now.ticks, range->now.monotonic_ns,
                                                         range->now.unix_ns, range->from_ticks,
                                                         .closed_ticks = range->until_ticks});
    event_counts_fill_report(&journal->event_counts, &info->report);
    info->report.dropped = excerpt->dropped;
    struct report_facts facts = {0};
    range_add_facts(range, &facts, &info->report);
    report_settle(&info->report, &facts);
    journal_add_info(journal, info);
    journal_flush(journal);
}

static int save(const struct ring *ring, struct trace_info *info, struct error *error)
{
    struct sidetrace_report *report = &info->report;
    struct excerpt excerpt = {0};
    struct destination destination;
    struct process_identity process = {.pid = report->pid, .rank = report->rank};
    int64_t began_ns = monotonic_ns();
    COPY_STRING(process.host, report->host);
    if (excerpt_take(&excerpt, ring, &(struct look){.now = clock_pair_now()}) != 0)
        error_system(error, -ENOMEM, "cannot copy its ring");
    if (error->code == 0 &&
        destination_claim(&destination, ring->header->output, &process, false, false, error) == 0) {
        struct journal_writer journal;
        COPY_STRING(report->trigger, "crash");
        COPY_STRING(report->trigger_message, CAUSE);
        COPY_STRING(report->output, destination.output);
        report_enter_stage(report, SIDETRACE_STAGE_COLLECT);
        journal_writer_init(&journal, destination.file, INT64_MAX / 2, JOURNAL_VERSION);
        write_journal(&excerpt, info, &journal);
        convert_capture(
            &(struct conversion){.journal = destination.journal, .output = destination.output},
            report, began_ns);
        journal_writer_free(&journal);
        destination_release(&destination);
    }
    excerpt_free(&excerpt);
    return error->code;
}

void crash_dump_save(int ring_fd, const char *directory, const char *job)
{
    struct ring ring;
    struct error error = {0};
    if (ring_adopt(&ring, ring_fd) != 0) {
        complain(
            "a process has ended, and its flight recorder's ring is damaged or of another release");
        return;
    }
    if (!atomic_load(&ring.header->needs_saving))
        return;
    struct trace_info info = ring.header->info;
    if (save(&ring, &info, &error) != 0 || !outcome_has_trace(info.report.outcome))
        complain("pid %" PRId64 " died, and its flight recorder could not be saved: %s",
                 info.report.pid, error.code != 0 ? error.text : info.report.message);
    else
        complain("pid %" PRId64 " died. The flight recorder saved %s", info.report.pid,
                 info.report.output);
    broadcast_trigger(&(struct trigger){.reason = {.trigger = "crash", .message = CAUSE}},
                      directory, info.report.pid, info.report.rank, job);
}
