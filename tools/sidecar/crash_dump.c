#include "sidecar/crash_dump.h"

#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>

#include "capture/destination.h"
#include "flight/broadcast.h"
#include "flight/monitor_link.h"
#include "memory/holders.h"
#include "model/report.h"
#include "render/output.h"
#include "ring/excerpt.h"
#include "sidecar/exit_status.h"
#include "writers/convert.h"
#include "writers/trace_name.h"

#define UNKNOWN_CAUSE "The process ended, and its ring is too damaged to tell whether it crashed."

/* Of the strings in a trace, for each byte of the ring. Every event repeats its name. */
enum { MAX_EXPANSION = 64 };

int crash_dump_write_journal(const struct adopted_ring *adopted, struct trace_info *info,
                             struct own_fd file)
{
    struct excerpt excerpt = {0};
    int err = excerpt_take(&excerpt, &adopted->ring, &(struct look){.now = clock_pair_now()});
    if (err) {
        excerpt_free(&excerpt);
        return err;
    }
    const struct range *range = &excerpt.range;
    struct journal_writer journal;
    journal_writer_init(&journal, file, INT64_MAX / 2, JOURNAL_VERSION);
    report_enter_stage(&info->report, SIDETRACE_STAGE_COLLECT);
    journal_add_info(&journal, info);
    excerpt_add_checkpoints(&excerpt, &journal);
    struct buffer holders = {0};
    if (holders_describe(&holders, adopted->ring.blocks, false))
        journal_add_metadata(&journal, HOLDERS_KEY, buffer_text(&holders), range->until_ticks);
    buffer_free(&holders);
    excerpt_visit(&excerpt, journal_add_records, &journal);
    journal_add_checkpoint(&journal, &(struct checkpoint){range->now.ticks, range->now.monotonic_ns,
                                                          range->now.unix_ns, range->from_ticks,
                                                          .closed_ticks = range->until_ticks});
    event_counts_fill_report(&journal.event_counts, &info->report);
    info->report.dropped = excerpt.dropped;
    struct report_facts facts = {0};
    range_add_facts(range, &facts, &info->report);
    if (adopted->is_damaged)
        facts_add(&facts, REASON_DAMAGED_RING, SIDETRACE_STAGE_COLLECT);
    report_settle(&info->report, &facts);
    journal_add_info(&journal, info);
    journal_flush(&journal);
    journal_writer_free(&journal);
    excerpt_free(&excerpt);
    return 0;
}

struct size_limit {
    struct event_consumer consumer; /* first, so that the consumer is the limit */
    int64_t left;
};

/* When this ends the conversion, the journal is kept. */
static int count_strings(struct event_consumer *consumer, const struct trace_event *event)
{
    struct size_limit *limit = (struct size_limit *)consumer;
    limit->left -= (int64_t)event->name.length;
    for (size_t at = 0; at < event->arg_count; at++) {
        const struct trace_arg *arg = &event->args[at];
        limit->left -= (int64_t)(arg->key.length + (arg_is_text(arg->type) ? arg->text.length : 0));
    }
    return limit->left < 0 ? -EFBIG : 0;
}

static int save(const struct adopted_ring *adopted, const char *directory,
                const struct snapshot_reason *reason, struct trace_info *info, struct error *error)
{
    struct sidetrace_report *report = &info->report;
    struct destination destination;
    struct process_identity process = {.pid = report->pid};
    struct trace_name name = {text_of(report->host), report->rank, text_of(reason->trigger),
                              reason->named_step - 1, reason->named_unix_ns};
    char path[PATH_MAX];
    int64_t began_ns = monotonic_ns();
    if (!directory[0])
        return error_set(error, -ENOENT, "its ring no longer says where to");
    if (trace_name_format(path, directory, &name) != 0)
        return error_system(error, -ENAMETOOLONG, "cannot write in %s", directory);
    if (destination_claim(&destination, path, &process, false, true, error) != 0)
        return error->code;
    COPY_STRING(report->output, destination.output);
    int err = crash_dump_write_journal(adopted, info, destination.file);
    struct size_limit limit = {{.event = count_strings},
                               MAX_EXPANSION * adopted->ring.header->size};
    if (err) {
        error_system(error, err, "cannot copy its ring");
        unlink(destination.journal);
    } else {
        convert_capture(&(struct conversion){.journal = destination.journal,
                                             .output = destination.output,
                                             .observer = &limit.consumer},
                        report, began_ns);
    }
    destination_release(&destination);
    return error->code;
}

void crash_dump_save(int ring_fd, pid_t pid, int status, const struct crash_options *options)
{
    struct adopted_ring adopted;
    enum ring_fate fate = ring_read_fate(ring_fd);
    if (fate == RING_ENDED_WELL)
        return;
    int err = fate == RING_OF_OTHER_RELEASE ? -EPROTO : ring_adopt(&adopted, ring_fd);
    if (err) {
        complain("pid %d has ended, and its flight recorder's ring cannot be read: %s", pid,
                 err == -EPROTO    ? "it is of another release"
                 : err == -EBADMSG ? "it is damaged"
                                   : strerror(-err));
        return;
    }
    if (status != STATUS_UNKNOWN && WIFSIGNALED(status))
        fate = RING_CRASHED; /* whatever is left of the ring's own account */
    const struct ring_header *header = adopted.ring.header;
    struct trace_info info = header->info;
    struct sidetrace_report *report = &info.report;
    struct error error = {0};
    const char *verb = fate == RING_CRASHED ? "died" : "has ended";
    report->pid = report->pid != 0 ? report->pid : pid;
    if (!report->host[0])
        COPY_STRING(report->host, process_identify().host);
    struct snapshot_reason reason = {"crash", .named_step = ring_last_step(&adopted.ring) + 1,
                                     .named_unix_ns = clock_ns(CLOCK_REALTIME)};
    exit_status_describe(reason.message, sizeof reason.message, status);
    COPY_STRING(report->trigger, reason.trigger);
    COPY_STRING(report->trigger_message, fate == RING_CRASHED ? reason.message : UNKNOWN_CAUSE);
    if (save(&adopted, header->output[0] ? header->output : options->output, &reason, &info,
             &error) != 0 ||
        !outcome_has_trace(report->outcome))
        complain("pid %" PRId64 " %s, and its flight recorder could not be saved: %s", report->pid,
                 verb, error.code != 0 ? error.text : report->message);
    else
        complain("pid %" PRId64 " %s. %s The flight recorder saved %s%s", report->pid, verb,
                 report->trigger_message,
                 adopted.is_damaged ? "what was left of its damaged ring in " : "", report->output);
    monitor_link_read_environment();
    if (error.code == 0 && outcome_has_trace(report->outcome))
        monitor_link_tell_of_snapshot(report);
    if (fate == RING_CRASHED)
        broadcast_trigger(&(struct trigger){.reason = reason}, options->sockets, report->pid,
                          report->rank, options->job);
    adopted_ring_free(&adopted);
}
