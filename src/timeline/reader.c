#include "timeline/reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "journal/info.h"
#include "model/outcome.h"
#include "model/report.h"
#include "timeline/assembler.h"
#include "timeline/attachment.h"
#include "timeline/child_events.h"
#include "timeline/device_clock_shift.h"

struct extent {
    int64_t start;
    int64_t end;
};

/* The first pass checks every block and learns the clock, the counts and the report, which a trace
 * needs before its events. The second sends the events. */
struct reader {
    int fd;
    uint32_t version;
    int depth; /* a child's journal lies inside its parent's */
    struct extent extent;
    ARRAY(struct extent) children;
    int64_t child_events;
    struct attachment xspace;
    int64_t offset;   /* of the block being read */
    int64_t good_end; /* where the first pass stopped */
    bool is_damaged;
    bool has_damaged_child;
    struct buffer payload;
    struct decoder decoder;
    struct clock_map clock_map;
    struct event_counts event_counts;
    struct clock_shift clock_shift;
    int64_t dropped;
    struct event_consumer *sink;
    struct trace_info *info;
};

enum { END_OF_JOURNAL = 1, DEEPEST_CHILD = 4 };

/* The part of the work that the first pass stands for. */
static const double SURVEY_SHARE = 0.1;

static int read_exactly(const struct reader *reader, void *bytes, size_t length, int64_t offset)
{
    if (offset + (int64_t)length > reader->extent.end)
        return END_OF_JOURNAL;
    for (size_t done = 0; done < length;) {
        ssize_t got =
            pread(reader->fd, (char *)bytes + done, length - done, offset + (int64_t)done);
        if (got == 0)
            return END_OF_JOURNAL;
        if (got < 0 && errno != EINTR)
            return -errno;
        done += (size_t)MAX(got, 0);
    }
    return 0;
}

bool journal_has_magic(int fd)
{
    char magic[sizeof JOURNAL_MAGIC - 1];
    ssize_t got = pread(fd, magic, sizeof magic, 0);
    return got > 0 && memcmp(magic, JOURNAL_MAGIC, (size_t)got) == 0;
}

/* 0, END_OF_JOURNAL, -EBADMSG or another negative errno. */
static int read_block(struct reader *reader, struct block_header *header)
{
    int err = read_exactly(reader, header, sizeof *header, reader->offset);
    if (err)
        return err;
    if (header->header_crc != block_header_crc(header) || header->length > JOURNAL_MAX_BLOCK)
        return -EBADMSG;
    reader->payload.length = 0;
    if (!buffer_reserve(&reader->payload, header->length))
        return -ENOMEM;
    reader->payload.length = header->length;
    err = read_exactly(reader, reader->payload.bytes, header->length,
                       reader->offset + (int64_t)sizeof *header);
    bool is_checked = reader->offset < reader->good_end; /* by the first pass */
    return err == 0 && !is_checked &&
                   header->payload_crc != journal_crc(reader->payload.bytes, header->length)
               ? -EBADMSG
               : err;
}

/* Where the journal lies that the block just read announces. */
static struct extent child_at(const struct reader *reader, int64_t start)
{
    uint64_t length;
    memcpy(&length, reader->payload.bytes, sizeof length);
    return (struct extent){start,
                           start + (int64_t)MIN(length, (uint64_t)(reader->extent.end - start))};
}

static int survey_child(struct reader *reader)
{
    if (reader->payload.length != sizeof(uint64_t))
        return -EBADMSG;
    struct extent *child = ARRAY_PUSH(&reader->children);
    if (child)
        *child = child_at(reader, reader->offset +
                                      (int64_t)(sizeof(struct block_header) + sizeof(uint64_t)));
    return child ? 0 : -ENOMEM;
}

static int advance(struct reader *reader, const struct block_header *header, double done_before,
                   double share)
{
    reader->offset += (int64_t)sizeof *header + header->length;
    if (header->type == BLOCK_CHILD)
        reader->offset = child_at(reader, reader->offset).end;
    double fraction = done_before + share * (double)reader->offset /
                                        (double)MAX(reader->extent.end, reader->offset);
    return reader->sink->progress ? reader->sink->progress(reader->sink, fraction) : 0;
}

static int survey_records(struct reader *reader)
{
    struct event_counts event_counts = reader->event_counts;
    struct journal_thread thread;
    struct journal_record record;
    decoder_begin_block(&reader->decoder, reader->version, buffer_text(&reader->payload), &thread);
    while (decoder_next(&reader->decoder, &record)) {
        if (record.kind != RECORD_END &&
            clock_shift_add(&reader->clock_shift, &reader->clock_map, &record) != 0)
            return -ENOMEM;
        event_counts_record(&event_counts, record.kind, record.activity, record.ticks);
        if (record.kind == RECORD_STEP) {
            struct step_boundary boundary = step_boundary_of(record.ticks, record.fields);
            event_counts_step(&event_counts, &boundary);
        }
    }
    if (reader->decoder.error == 0)
        reader->event_counts = event_counts;
    return reader->decoder.error;
}

static int survey_block(struct reader *reader, uint32_t type)
{
    if (type == BLOCK_RECORDS)
        return survey_records(reader);
    if (type == BLOCK_CHILD)
        return survey_child(reader);
    if (type == BLOCK_INFO)
        return info_decode(buffer_text(&reader->payload), reader->info);
    if (type == BLOCK_XSPACE)
        return attachment_add_block(&reader->xspace, reader->fd,
                                    reader->offset + (int64_t)sizeof(struct block_header),
                                    reader->payload.length)
                   ? 0
                   : -EBADMSG;
    if (type & BLOCK_OPTIONAL)
        return 0;
    struct checkpoint checkpoint;
    if (type != BLOCK_CHECKPOINT || reader->payload.length != sizeof checkpoint)
        return -EBADMSG;
    memcpy(&checkpoint, reader->payload.bytes, sizeof checkpoint);
    int err = clock_map_add(&reader->clock_map, &checkpoint);
    if (err == 0)
        reader->dropped = checkpoint.dropped;
    return err;
}

static int survey(struct reader *reader)
{
    struct block_header header;
    int err = 0;
    reader->offset = reader->extent.start + (int64_t)sizeof(struct journal_header);
    while (err == 0 && (err = read_block(reader, &header)) == 0 &&
           (err = survey_block(reader, header.type)) == 0)
        err = advance(reader, &header, 0, SURVEY_SHARE);
    reader->good_end = reader->offset;
    launches_free(&reader->clock_shift.launches);
    reader->is_damaged = err == -EBADMSG;
    decoder_reset(&reader->decoder);
    return err == END_OF_JOURNAL || reader->is_damaged ? 0 : err;
}

static void describe_cut(struct reader *reader, int64_t window_ns)
{
    struct sidetrace_report *report = &reader->info->report;
    enum sidetrace_stage stage = reader->clock_map.opened_ticks != 0
                                     ? SIDETRACE_STAGE_COLLECT
                                     : MIN(report->stage, SIDETRACE_STAGE_COLLECT);
    if (stage == SIDETRACE_STAGE_COLLECT)
        report->stages[stage].duration_ns = window_ns;
    report->dropped = reader->dropped;
    struct report_facts facts = {0};
    if (reader->has_damaged_child)
        facts_add(&facts, REASON_DAMAGED_CHILD, stage);
    if (reader->is_damaged)
        facts_add_detail(&facts, REASON_DAMAGED_JOURNAL, stage, "%" PRId64 " of %" PRId64,
                         reader->good_end, reader->extent.end);
    facts_add(&facts, REASON_KILLED, stage);
    report_settle(report, &facts);
}

/* The source is marked too, since the report's own message may already be taken. */
static void settle_xspace(struct reader *reader)
{
    const struct xspace_reader *xspace = &reader->xspace.reader;
    struct sidetrace_report *report = &reader->info->report;
    struct sidetrace_source_report loss = {XLA_SOURCE, .status = SIDETRACE_STATUS_ERROR,
                                           .reason = "failed"};
    if (xspace->file.damage)
        snprintf(loss.message, sizeof loss.message,
                 "Its XSpace is damaged at byte %" PRId64 ": %s.", xspace->file.damage_at,
                 xspace->file.damage);
    else if (xspace->complaint[0])
        snprintf(loss.message, sizeof loss.message, "XLA says: %s", xspace->complaint);
    else
        return;
    struct report_facts facts = {0};
    facts_add_detail(&facts, REASON_SOURCE_FAILED, SIDETRACE_STAGE_COLLECT,
                     XLA_SOURCE " %s missing. %s", xspace->file.damage ? "are" : "may be",
                     loss.message);
    report_set_source(report, &loss);
    report_settle(report, &facts);
}

static void settle_report(struct reader *reader, const struct sidetrace_report *known,
                          int64_t window_ns)
{
    struct sidetrace_report *report = &reader->info->report;
    if (known && known->outcome != SIDETRACE_OUTCOME_RUNNING &&
        report->outcome == SIDETRACE_OUTCOME_RUNNING) {
        *report = *known;
        report->dropped += MAX(known->events - reader->event_counts.events, 0);
        if (report->outcome != SIDETRACE_OUTCOME_TRUNCATED)
            describe_cut(reader, window_ns); /* the job wrote more than is here */
    } else if (report->outcome == SIDETRACE_OUTCOME_RUNNING || reader->has_damaged_child) {
        describe_cut(reader, window_ns);
    }
    event_counts_fill_report(&reader->event_counts, report);
    report->events += reader->child_events + reader->xspace.events;
    settle_xspace(reader);
    reader->info->has_samples = reader->event_counts.has_samples;
}

static void assemble_records(struct reader *reader, struct assembler *assembler)
{
    struct journal_thread identity;
    struct journal_record record;
    decoder_begin_block(&reader->decoder, reader->version, buffer_text(&reader->payload),
                        &identity);
    struct thread_row *thread = spans_thread(&assembler->spans, &identity);
    while (thread && assembler->emitter.error == 0 && decoder_next(&reader->decoder, &record))
        assembler_add(assembler, thread, &record);
    emitter_fail(&assembler->emitter, thread ? reader->decoder.error : -ENOMEM);
}

static int read_journal(struct reader *reader, const char *path,
                        const struct sidetrace_report *known, struct error *error);

/* NOLINTBEGIN(misc-no-recursion): no deeper than DEEPEST_CHILD */
/* Without a sink it counts their events, which the report needs before any is sent. */
static int read_children(struct reader *reader, const struct spans *window,
                         struct event_consumer *sink)
{
    for (size_t at = 0; at < reader->children.count && reader->depth < DEEPEST_CHILD; at++) {
        struct extent extent = reader->children.items[at];
        struct trace_info info;
        /* A journal has fewer ids than bytes, so its place in the file keeps them apart. */
        struct child_events events = {sink, window->window_start_ns, window->window_end_ns,
                                      .id_offset = extent.start - reader->extent.start};
        struct reader child = {.fd = reader->fd,
                               .depth = reader->depth + 1,
                               .extent = extent,
                               .sink = child_events_sink(&events),
                               .info = &info};
        int err = read_journal(&child, "", NULL, &(struct error){0});
        if (err != 0 && err != -ENODATA && err != -EBADMSG && err != -EPROTO)
            return err;
        reader->has_damaged_child |=
            child.is_damaged || child.has_damaged_child || (err && err != -ENODATA);
        reader->child_events += sink ? 0 : events.count;
    }
    return 0;
}

static int assemble(struct reader *reader, const struct sidetrace_report *known)
{
    struct assembler assembler;
    struct emitter *emitter = &assembler.emitter;
    assembler_init(&assembler, reader->sink, reader->info->report.pid, &reader->clock_map,
                   &reader->event_counts, reader->clock_shift.shifts_ns);
    reader->info->start_ns = assembler.spans.window_start_ns;
    emitter_fail(emitter, read_children(reader, &assembler.spans, NULL));
    struct work_window window = {
        assembler.spans.window_start_ns, assembler.spans.window_end_ns,
        .has_whole_steps = reader->event_counts.first.ticks == reader->clock_map.opened_ticks &&
                           reader->event_counts.last.ticks == reader->clock_map.closed_ticks};
    emitter_fail(emitter, attachment_survey(&reader->xspace, emitter->pid, window, reader->sink));
    settle_report(reader, known, assembler.spans.window_end_ns - assembler.spans.window_start_ns);
    if (reader->sink->begin && emitter->error == 0)
        emitter_fail(emitter, reader->sink->begin(reader->sink, reader->info));
    for (reader->offset = reader->extent.start + (int64_t)sizeof(struct journal_header);
         emitter->error == 0 && reader->offset < reader->good_end;) {
        struct block_header header;
        int err = read_block(reader, &header);
        if (err == 0 && header.type == BLOCK_RECORDS)
            assemble_records(reader, &assembler);
        else if (err == 0 && header.type == BLOCK_CHECKPOINT)
            assembler_next_round(&assembler);
        if (err == 0)
            err = advance(reader, &header, SURVEY_SHARE, 1 - SURVEY_SHARE);
        emitter_fail(emitter, err == END_OF_JOURNAL ? -EIO : err);
    }
    assembler_finish(&assembler);
    if (emitter->error == 0)
        emitter_fail(emitter, attachment_send(&reader->xspace, reader->sink));
    return emitter->error != 0 ? emitter->error
                               : read_children(reader, &assembler.spans, reader->sink);
}

static int check_header(struct reader *reader, const char *path, struct error *error)
{
    struct journal_header header = {0};
    int err = read_exactly(reader, &header, sizeof header, reader->extent.start);
    if (err < 0)
        return error_system(error, err, "cannot read %s", path);
    if (err == END_OF_JOURNAL)
        return error_set(error, -ENODATA, "%s ends inside its header and holds no capture", path);
    if (memcmp(header.magic, JOURNAL_MAGIC, sizeof header.magic) != 0 || header.version == 0)
        return error_set(error, -EBADMSG, "%s is not a sidetrace journal", path);
    if (header.version > JOURNAL_VERSION)
        return error_set(error, -EPROTO,
                         "%s is a journal of version %" PRIu32 ", and sidetrace " SIDETRACE_VERSION
                         " reads up to version %d; upgrade sidetrace",
                         path, header.version, JOURNAL_VERSION);
    reader->version = header.version;
    return 0;
}

static int read_journal(struct reader *reader, const char *path,
                        const struct sidetrace_report *known, struct error *error)
{
    memset(reader->info, 0, sizeof *reader->info);
    int err = check_header(reader, path, error);
    if (err)
        return err;
    err = survey(reader);
    if (err == 0 && reader->info->report.size == 0) {
        err = error_set(error, -ENODATA, "%s %s inside its first block and holds no capture", path,
                        reader->is_damaged ? "is damaged" : "ends");
    } else if (err != 0 || (err = assemble(reader, known)) != 0) {
        error_system(error, err, "cannot read %s", path);
    }
    buffer_free(&reader->payload);
    decoder_reset(&reader->decoder);
    clock_map_free(&reader->clock_map);
    attachment_free(&reader->xspace);
    free(reader->children.items);
    return err;
}
/* NOLINTEND(misc-no-recursion) */

int journal_read(int fd, const char *path, const struct sidetrace_report *known,
                 struct event_consumer *sink, struct trace_info *info, struct error *error)
{
    struct stat file;
    if (fstat(fd, &file) != 0)
        return error_system(error, -errno, "cannot read %s", path);
    struct reader reader = {.fd = fd, .extent.end = file.st_size, .sink = sink, .info = info};
    return read_journal(&reader, path, known, error);
}

int journal_read_info(const char *path, struct trace_info *info)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    int err = journal_read(fd, path, NULL, &(struct event_consumer){.event = ignore_event}, info,
                           &(struct error){0});
    close(fd);
    return err;
}
