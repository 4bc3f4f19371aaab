#include "flight/snapshot_workers.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "children/inquiry.h"
#include "model/report.h"

struct collection {
    struct journal_writer *journal;
    unsigned missing;
    int64_t first_missing_pid;
    const char *first_cause;
};

static void take_journal(void *context, const struct worker_reply *reply)
{
    struct collection *collection = context;
    struct stat file;
    if (reply->state == REPLY_DORMANT || reply->state == REPLY_EXITED)
        return;
    if (reply->path && stat(reply->path, &file) == 0 &&
        (file.st_size == 0 || journal_add_child(collection->journal, reply->path)))
        return;
    if (collection->missing++ > 0)
        return;
    collection->first_missing_pid = reply->pid;
    collection->first_cause =
        reply->path ? "they do not fit in the file" : reply_state_text(reply->state);
}

void snapshot_add_workers(struct drain *drain, const struct range *range)
{
    struct collection collection = {.journal = &drain->journal};
    struct question question = {QUESTION_SAMPLES, range_ns_of(range, range->from_ticks),
                                range_ns_of(range, range->until_ticks)};
    if (workers_are_keeping_samples() && !drain->wants_version_1 && !drain->is_cancelled)
        workers_ask(question, drain->destination.journal, take_journal, &collection);
    if (collection.missing == 0)
        return;
    struct sidetrace_source_report result = {"worker_samples", SIDETRACE_STATUS_ERROR,
                                             .reason = "incomplete"};
    snprintf(result.message, sizeof result.message,
             "The samples of %u workers could not be had. Of pid %" PRId64 ": %s.",
             collection.missing, collection.first_missing_pid, collection.first_cause);
    report_add_source(&drain->additions, &result);
}
