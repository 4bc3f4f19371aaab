#include "client/rank_client.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "journal/format.h"
#include "model/report.h"
#include "timeline/reader.h"
#include "writers/convert.h"

#define CHECK_NS (100 * MILLISECOND)

/* `code` is the one that the job gave, or empty. */
static void fail_with_code(struct rank_client *client, enum reason reason, const char *code,
                           const char *cause)
{
    struct sidetrace_report *report = &client->progress.report;
    const char *address = client->process->address;
    struct report_facts facts = {0};
    facts_add_detail(&facts, reason, report->stage, "%s%s%s", address, address[0] ? ": " : "",
                     cause);
    COPY_STRING(facts.code, code);
    report_settle(report, &facts);
    client->state = RANK_DONE;
    if (client->download)
        unlink(client->download->journal);
}

static void fail(struct rank_client *client, enum reason reason, const char *cause)
{
    fail_with_code(client, reason, "", cause);
}

/* The caller names the file, and the job's paths mean nothing here. */
static int claim_download(struct rank_client *client, const struct command *capture,
                          struct error *error)
{
    client->download = malloc(sizeof *client->download);
    if (!client->download)
        return error_system(error, -ENOMEM, "output");
    if (destination_claim(client->download, capture->request.output,
                          &client->process->status.process, capture->add_rank, false, error) == 0)
        return 0;
    free(client->download);
    client->download = NULL;
    return error->code;
}

void rank_client_begin(struct rank_client *client, const struct command *capture)
{
    struct found_process *process = client->process;
    struct sidetrace_report *report = &client->progress.report;
    struct command own = *capture;
    struct error error = {0};
    own.journal_version = JOURNAL_VERSION;
    client->asks_to_reduce = capture->reduce;
    report_init(report);
    COPY_STRING(report->host, process->status.process.host);
    report->pid = process->status.process.pid;
    report->rank = process->status.process.rank;
    if (process->error.code == 0 && process->address[0]) {
        if (claim_download(client, capture, &error) != 0) {
            fail(client, REASON_BAD_DOWNLOAD_PATH, error.text);
            return;
        }
        own.request.output = NULL;
        own.add_rank = false;
        own.clock = process->clock;
        if (own.request.start_at_ns != 0)
            own.request.start_at_ns += process->clock.offset_ns;
    }
    if (process->error.code != 0 || client_send(&process->stream, &own, &process->error) != 0)
        fail(client, process->reason != REASON_NONE ? process->reason : REASON_NOT_REACHED,
             process->error.text);
}

void rank_client_send(struct rank_client *client, const struct command *command)
{
    /* A failure shows as the end of the stream, or as silence. */
    if (client->state == RANK_FOLLOWING)
        client_send(&client->process->stream, command, &(struct error){0});
    if (client->asked_ns == 0 && command->operation == OP_PROGRESS)
        client->asked_ns = monotonic_ns();
}

/* After the rank's death, or a cut. It may have begun before it could say so. */
static void recover(struct rank_client *client)
{
    const struct capture_progress *progress = &client->progress;
    struct trace_info info;
    if (progress->journal[0] && journal_read_info(progress->journal, &info) == 0 &&
        (progress->report.stage != SIDETRACE_STAGE_PENDING ||
         info.report.stage != SIDETRACE_STAGE_PENDING)) {
        client->state = RANK_WRITABLE;
        return;
    }
    if (progress->journal[0])
        unlink(progress->journal);
    fail(client, REASON_DIED_EARLY, "");
}

static void lose_connection(struct rank_client *client, const char *cause)
{
    if (client->state == RANK_DOWNLOADING && client->download &&
        lseek(client->download->file.fd, 0, SEEK_CUR) > 0)
        recover(client);
    else
        fail(client, REASON_CONNECTION_LOST, cause);
}

void rank_client_give_up(struct rank_client *client)
{
    lose_connection(client,
                    client->download
                        ? "It stopped answering. Check the host and the network, and ask again."
                        : "It stopped answering. If it goes on, it writes the trace itself.");
}

static void download(struct rank_client *client)
{
    struct line_stream *stream = &client->process->stream;
    struct error error = {0};
    while (client->bytes_left > 0) {
        struct text bytes = line_stream_take_bytes(stream, (size_t)client->bytes_left);
        size_t before = stream->incoming.length - stream->taken;
        int err = bytes.length > 0 ? 0 : line_stream_receive(stream);
        if (err) {
            lose_connection(client, "The connection was lost.");
            return;
        }
        if (bytes.length == 0 && stream->incoming.length == before)
            return;
        err = own_fd_is_intact(client->download->file)
                  ? write_all(client->download->file.fd, bytes.bytes, bytes.length)
                  : -EBADF;
        if (err) {
            error_system(&error, err, "cannot write %s", client->download->journal);
            fail(client, REASON_DOWNLOAD_IO, error.text);
            return;
        }
        client->bytes_left -= (int64_t)bytes.length;
        client->asked_ns = monotonic_ns();
    }
    if (client->progress.awaits_conversion)
        client->state = RANK_WRITABLE;
    else
        recover(client);
}

static void take_progress(struct rank_client *client, const struct capture_progress *latest)
{
    struct capture_progress *progress = &client->progress;
    *progress = *latest;
    client->progress_count++;
    client->asked_ns = 0;
    if (client->download) {
        COPY_STRING(progress->journal, client->download->journal);
        COPY_STRING(progress->report.output, client->download->output);
        if (progress->is_finished) {
            progress->report.output[0] = '\0';
            unlink(progress->journal);
        }
        if (progress->is_finished && progress->report.outcome <= SIDETRACE_OUTCOME_TRUNCATED)
            fail(client, REASON_PROTOCOL_BROKEN, "It finished without sending a trace.");
    }
    if (progress->is_finished || (client->detach && progress->journal[0] && !progress->is_held))
        client->state = RANK_DONE;
    else if (progress->awaits_conversion && !client->download)
        client->state = RANK_WRITABLE;
}

static void take_summary(struct rank_client *client, const struct answer *answer)
{
    struct sidetrace_report *report = &client->progress.report;
    client->summary = malloc(sizeof *client->summary);
    if (!client->summary) {
        fail(client, REASON_DOWNLOAD_IO, "There is no memory for its summary.");
        return;
    }
    *client->summary = answer->summary;
    *report = answer->progress.report;
    report->output[0] = '\0';
    if (client->is_out_of_step)
        report_settle_as(report, REASON_OUT_OF_STEP, SIDETRACE_STAGE_PENDING, "");
    client->is_reduced = true;
    client->asked_ns = 0;
    client->state = RANK_REDUCED;
}

void rank_client_decide(struct rank_client *client, bool fetches)
{
    client->state = fetches ? RANK_FOLLOWING : RANK_DONE;
    if (!fetches) {
        unlink(client->download->journal);
        return;
    }
    COPY_STRING(client->progress.report.output, client->download->output);
    if (!client->progress.awaits_conversion) /* a dead rank's report comes from its journal alone */
        client->progress.report.outcome = SIDETRACE_OUTCOME_RUNNING;
    rank_client_send(client, &(struct command){.operation = OP_FETCH});
}

void rank_client_advance(struct rank_client *client)
{
    while (client->state == RANK_FOLLOWING) {
        struct answer answer;
        struct error error = {0};
        int err = client_receive(&client->process->stream, &answer, 0, &error);
        if (err == -ETIMEDOUT)
            return;
        if (err == -EPIPE && !client->download) {
            recover(client);
        } else if (err == -EPROTO || err == -EMSGSIZE) {
            fail(client, REASON_PROTOCOL_BROKEN, error.text);
        } else if (err) {
            lose_connection(client,
                            "The connection was lost: the job has ended, or the network failed.");
        } else if (answer.type == ANSWER_ERROR) {
            fail_with_code(client, client->progress_count > 0 ? REASON_ABORTED : REASON_REFUSED,
                           answer.reason, answer.message);
        } else if (answer.type == ANSWER_PROGRESS) {
            take_progress(client, &answer.progress);
        } else if (answer.type == ANSWER_FILE && client->download) {
            client->state = RANK_DOWNLOADING;
            client->bytes_left = answer.number;
        } else if (answer.type == ANSWER_OK && client->asks_to_reduce) {
            client->port_reduces = true;
            client->asked_ns = 0;
        } else if (answer.type == ANSWER_SUMMARY && client->asks_to_reduce && client->download &&
                   !client->summary) {
            take_summary(client, &answer);
        }
    }
    if (client->state == RANK_DOWNLOADING)
        download(client);
}

struct write_check {
    struct rank_client *client;
    struct writing *writing;
    int64_t next_ns;
};

static int check_while_writing(void *context, double fraction)
{
    struct write_check *check = context;
    struct rank_client *client = check->client;
    if (monotonic_ns() >= check->next_ns) {
        check->next_ns = monotonic_ns() + CHECK_NS;
        atomic_store(&check->writing->percent, (int)(100 * fraction));
        struct answer answer;
        while (!client->download &&
               client_receive(&client->process->stream, &answer, 0, &(struct error){0}) == 0)
            client->progress.is_cancelled |= answer.progress.is_cancelled;
    }
    return client->progress.is_cancelled             ? -ECANCELED
           : atomic_load(check->writing->must_leave) ? -EINTR
                                                     : 0;
}

/* The job's answer shows that its status is up to date, and that it has let go of the path. */
static void tell_job(struct rank_client *client, const struct command *written)
{
    int64_t deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    struct answer answer;
    client_send(&client->process->stream, written, &(struct error){0});
    while (client_receive(&client->process->stream, &answer, deadline_ns, &(struct error){0}) ==
               0 &&
           !answer.progress.is_finished)
        continue;
}

void rank_client_write(struct rank_client *client, struct writing *writing)
{
    struct command written = {.operation = OP_WRITTEN, .report = client->progress.report};
    struct write_check check = {client, writing, 0};
    const struct trace_observer *observer = client->observer;
    struct conversion conversion = {
        .journal = client->progress.journal,
        .output = client->progress.report.output,
        .progress = check_while_writing,
        .context = &check,
        .observer = observer ? observer->begin(observer->context, client->position) : NULL};
    if (client->download)
        client_close(&client->process->stream); /* the host can now clear its spool */
    convert_capture(&conversion, &written.report, monotonic_ns());
    if (atomic_load(writing->must_leave) && written.report.outcome == SIDETRACE_OUTCOME_FAILED)
        return;
    if (client->is_out_of_step) /* a job of 0.1.0 does not say so itself */
        report_settle_as(&written.report, REASON_OUT_OF_STEP, SIDETRACE_STAGE_PENDING, "");
    if (!client->download)
        tell_job(client, &written);
    if (observer && outcome_has_trace(written.report.outcome))
        observer->end(observer->context, client->position, &conversion.info);
    client->progress.report = written.report;
    client->state = RANK_DONE;
}

void rank_client_end(struct rank_client *client)
{
    if (!client->download)
        return;
    if (client->state < RANK_WRITABLE)
        fail(client, REASON_REQUESTER_LEFT, "");
    destination_release(client->download);
    free(client->download);
    client->download = NULL;
}
