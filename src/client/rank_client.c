#include "client/rank_client.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "writers/convert.h"
#include "timeline/reader.h"
#include "model/report.h"

#define CHECK_NS (100 * MILLISECOND)

static void fail(struct member *member, enum sidetrace_outcome outcome, const char *reason,
                 const char *cause)
{
    const char *address = member->process->address;
    report_set_outcome(&member->news.report, outcome,
                       MIN(member->news.report.stage, SIDETRACE_STAGE_WRITE), reason, "%s%s%s",
                       address, address[0] ? ": " : "", cause);
    member->state = MEMBER_DONE;
    if (member->download)
        unlink(member->download->journal);
}

/* The caller names the file, and the job's paths mean nothing here. */
static int claim_download(struct member *member, const struct command *capture, struct fault *fault)
{
    member->download = malloc(sizeof *member->download);
    if (!member->download)
        return fault_system(fault, -ENOMEM, "output");
    if (destination_claim(member->download, capture->request.output,
                          &member->process->status.process, capture->add_rank, false, fault) == 0)
        return 0;
    free(member->download);
    member->download = NULL;
    return fault->code;
}

void member_begin(struct member *member, const struct command *capture)
{
    struct found_process *process = member->process;
    struct sidetrace_report *report = &member->news.report;
    struct command own = *capture;
    struct fault fault = {0};
    report_init(report);
    COPY_STRING(report->host, process->status.process.host);
    report->pid = process->status.process.pid;
    report->rank = process->status.process.rank;
    if (process->fault.code == 0 && process->address[0]) {
        if (claim_download(member, capture, &fault) != 0) {
            fail(member, SIDETRACE_OUTCOME_REJECTED, "invalid", fault.text);
            return;
        }
        own.request.output = NULL;
        own.add_rank = false;
        own.clock = process->clock;
        if (own.request.start_at_ns != 0)
            own.request.start_at_ns += process->clock.offset_ns;
    }
    if (process->fault.code != 0 || client_send(&process->link, &own, &process->fault) != 0)
        fail(member, SIDETRACE_OUTCOME_REJECTED, process->reason ? process->reason : "unreachable",
             process->fault.text);
}

void member_send(struct member *member, const struct command *command)
{
    /* A failure shows as the end of the stream, or as silence. */
    if (member->state == MEMBER_FOLLOWING)
        client_send(&member->process->link, command, &(struct fault){0});
    if (member->asked_ns == 0 && command->operation == OP_NEWS)
        member->asked_ns = monotonic_ns();
}

/* After the rank's death, or a cut. It may have begun before it could say so. */
static void recover(struct member *member)
{
    const struct capture_news *news = &member->news;
    struct trace_info info;
    if (news->journal[0] && journal_read_info(news->journal, &info) == 0 &&
        (news->report.stage != SIDETRACE_STAGE_PENDING ||
         info.report.stage != SIDETRACE_STAGE_PENDING)) {
        member->state = MEMBER_WRITABLE;
        return;
    }
    if (news->journal[0])
        unlink(news->journal);
    fail(member, SIDETRACE_OUTCOME_FAILED, "killed", "The job died before anything was recorded.");
}

static void lose_connection(struct member *member, const char *cause)
{
    if (member->state == MEMBER_DOWNLOADING && member->download &&
        lseek(member->download->file.fd, 0, SEEK_CUR) > 0)
        recover(member);
    else
        fail(member, SIDETRACE_OUTCOME_FAILED, "unreachable", cause);
}

void member_give_up(struct member *member)
{
    lose_connection(member,
                    member->download
                        ? "It stopped answering. Check the host and the network, and ask again."
                        : "It stopped answering. If it goes on, it writes the trace itself.");
}

static void download(struct member *member)
{
    struct link *link = &member->process->link;
    struct fault fault = {0};
    while (member->bytes_left > 0) {
        struct text bytes = link_take_bytes(link, (size_t)member->bytes_left);
        size_t before = link->incoming.length - link->taken;
        int err = bytes.length > 0 ? 0 : link_receive(link);
        if (err) {
            lose_connection(member, "The connection was lost.");
            return;
        }
        if (bytes.length == 0 && link->incoming.length == before)
            return;
        err = own_fd_is_intact(member->download->file)
                  ? write_all(member->download->file.fd, bytes.bytes, bytes.length)
                  : -EBADF;
        if (err) {
            fault_system(&fault, err, "cannot write %s", member->download->journal);
            fail(member, SIDETRACE_OUTCOME_FAILED, "io", fault.text);
            return;
        }
        member->bytes_left -= (int64_t)bytes.length;
        member->asked_ns = monotonic_ns();
    }
    if (member->news.awaits_courier)
        member->state = MEMBER_WRITABLE;
    else
        recover(member);
}

static void take_news(struct member *member, const struct capture_news *latest)
{
    struct capture_news *news = &member->news;
    *news = *latest;
    member->news_count++;
    member->asked_ns = 0;
    if (member->download) {
        COPY_STRING(news->journal, member->download->journal);
        COPY_STRING(news->report.output, member->download->output);
        if (news->is_finished) {
            news->report.output[0] = '\0';
            unlink(news->journal);
        }
        if (news->is_finished && news->report.outcome <= SIDETRACE_OUTCOME_TRUNCATED)
            fail(member, SIDETRACE_OUTCOME_FAILED, "protocol",
                 "It finished without sending a trace.");
    }
    if (news->is_finished || (member->detach && news->journal[0] && !news->is_held))
        member->state = MEMBER_DONE;
    else if (news->awaits_courier && !member->download)
        member->state = MEMBER_WRITABLE;
}

void member_advance(struct member *member)
{
    while (member->state == MEMBER_FOLLOWING) {
        struct answer answer;
        struct fault fault = {0};
        int err = client_receive(&member->process->link, &answer, 0, &fault);
        if (err == -ETIMEDOUT)
            return;
        if (err == -EPIPE && !member->download) {
            recover(member);
        } else if (err == -EPROTO || err == -EMSGSIZE) {
            fail(member, SIDETRACE_OUTCOME_FAILED, "protocol", fault.text);
        } else if (err) {
            lose_connection(member,
                            "The connection was lost: the job has ended, or the network failed.");
        } else if (answer.type == ANSWER_ERROR) {
            fail(member,
                 member->news_count > 0 ? SIDETRACE_OUTCOME_FAILED : SIDETRACE_OUTCOME_REJECTED,
                 answer.reason, answer.message);
        } else if (answer.type == ANSWER_NEWS) {
            take_news(member, &answer.news);
        } else if (answer.type == ANSWER_FILE && member->download) {
            member->state = MEMBER_DOWNLOADING;
            member->bytes_left = answer.number;
        }
    }
    if (member->state == MEMBER_DOWNLOADING)
        download(member);
}

struct write_check {
    struct member *member;
    struct writing *writing;
    int64_t next_ns;
};

static int check_while_writing(void *context, double fraction)
{
    struct write_check *check = context;
    struct member *member = check->member;
    if (monotonic_ns() >= check->next_ns) {
        check->next_ns = monotonic_ns() + CHECK_NS;
        atomic_store(&check->writing->percent, (int)(100 * fraction));
        struct answer answer;
        while (!member->download &&
               client_receive(&member->process->link, &answer, 0, &(struct fault){0}) == 0)
            member->news.is_cancelled |= answer.news.is_cancelled;
    }
    return member->news.is_cancelled                 ? -ECANCELED
           : atomic_load(check->writing->must_leave) ? -EINTR
                                                     : 0;
}

/* The job's answer shows that its status is up to date, and that it has let go of the path. */
static void tell_job(struct member *member, const struct command *written)
{
    int64_t deadline_ns = monotonic_ns() + ANSWER_PATIENCE_NS;
    struct answer answer;
    client_send(&member->process->link, written, &(struct fault){0});
    while (client_receive(&member->process->link, &answer, deadline_ns, &(struct fault){0}) == 0 &&
           !answer.news.is_finished)
        continue;
}

void member_write(struct member *member, struct writing *writing)
{
    struct command written = {.operation = OP_WRITTEN, .report = member->news.report};
    struct write_check check = {member, writing, 0};
    struct conversion conversion = {.journal = member->news.journal,
                                    .output = member->news.report.output,
                                    .progress = check_while_writing,
                                    .context = &check,
                                    .observer = member->observer};
    if (member->download)
        client_close(&member->process->link); /* the host can now clear its spool */
    convert_capture(&conversion, &written.report, monotonic_ns());
    if (atomic_load(writing->must_leave) && written.report.outcome == SIDETRACE_OUTCOME_FAILED)
        return;
    if (member->is_out_of_step && written.report.outcome == SIDETRACE_OUTCOME_COMPLETE)
        report_set_outcome(&written.report, SIDETRACE_OUTCOME_PARTIAL, SIDETRACE_STAGE_PENDING,
                           "out_of_step",
                           "This rank is too far behind the others to record the same steps, so it "
                           "recorded its own. Raise step_timeout to wait for it.");
    if (!member->download)
        tell_job(member, &written);
    member->news.report = written.report;
    member->has_written = true;
    member->state = MEMBER_DONE;
}

void member_end(struct member *member)
{
    if (!member->download)
        return;
    if (member->state < MEMBER_WRITABLE)
        fail(member, SIDETRACE_OUTCOME_CANCELLED, "cancelled",
             "Its requester left before the trace had come.");
    destination_release(member->download);
    free(member->download);
    member->download = NULL;
}
