#include "writers/convert.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "model/outcome.h"
#include "model/report.h"
#include "timeline/reader.h"
#include "writers/format.h"
#include "writers/writer.h"

static const struct output_format {
    const struct trace_writer *writer;
    bool compresses;
} output_formats[FORMAT_COUNT] = {
    [FORMAT_DIRECTORY] = {&json_format, false}, /* a file that dynolog named without an extension */
    [FORMAT_JSON] = {&json_format, false},         [FORMAT_JSON_GZ] = {&json_format, true},
    [FORMAT_PERFETTO] = {&perfetto_format, false}, [FORMAT_XSPACE] = {&xspace_format, false},
};

/* Without a writer, the journal is only read. */
struct converter {
    struct event_consumer sink; /* first, so that the sink is the converter */
    struct conversion *conversion;
    const struct trace_writer *writer;
    void *state;
    struct outfile *file;
};

static int pass_begin(struct event_consumer *sink, const struct trace_info *info)
{
    struct converter *converter = (struct converter *)sink;
    return converter->writer ? converter->writer->begin(converter->state, converter->file, info)
                             : 0;
}

static int pass_event(struct event_consumer *sink, const struct trace_event *event)
{
    struct converter *converter = (struct converter *)sink;
    struct event_consumer *observer = converter->conversion->observer;
    int err = observer ? observer->event(observer, event) : 0;
    return err == 0 && converter->writer ? converter->writer->event(converter->state, event) : err;
}

static int pass_piece(struct event_consumer *sink, const struct xplane_piece *piece)
{
    struct converter *converter = (struct converter *)sink;
    return converter->writer->piece(converter->state, piece);
}

static int pass_progress(struct event_consumer *sink, double fraction)
{
    const struct conversion *conversion = ((struct converter *)sink)->conversion;
    return conversion->progress ? conversion->progress(conversion->context, fraction) : 0;
}

static int read_into(struct conversion *conversion, struct event_producer *source,
                     const struct trace_writer *writer, struct outfile *file, struct error *error)
{
    void *state = writer ? calloc(1, writer->state_size) : NULL;
    if (writer && !state)
        return error_system(error, -ENOMEM, "cannot write %s", conversion->output);
    struct converter converter = {{.begin = pass_begin,
                                   .event = pass_event,
                                   .progress = pass_progress,
                                   .piece = writer && writer->piece ? pass_piece : NULL},
                                  conversion,
                                  writer,
                                  state,
                                  file};
    int err = source->read(source, &converter.sink, &conversion->info, error);
    if (err == 0 && writer && (err = writer->end(state, &converter.sink)) != 0)
        error_system(error, err, "cannot write %s", conversion->output);
    if (writer)
        writer->free(state);
    free(state);
    return err;
}

int convert_source(struct conversion *conversion, struct event_producer *source,
                   struct error *error)
{
    const struct output_format *format = &output_formats[format_of(conversion->output)];
    if (!format->writer)
        return error_set(error, -EINVAL, "the extension of %s names no format", conversion->output);
    struct outfile file;
    int err = outfile_open(&file, conversion->output, format->compresses, error);
    if (err)
        return err;
    err = read_into(conversion, source, format->writer, &file, error);
    int close_err = outfile_close(&file, err == 0, error);
    return close_err ? close_err : err;
}

struct journal_source {
    struct event_producer source; /* first, so that the source is this */
    const struct conversion *conversion;
    int fd;
};

static int read_journal(struct event_producer *source, struct event_consumer *sink,
                        struct trace_info *info, struct error *error)
{
    const struct journal_source *journal = (struct journal_source *)source;
    return journal_read(journal->fd, journal->conversion->journal, journal->conversion->known, sink,
                        info, error);
}

static int with_journal(struct conversion *conversion,
                        int (*use)(struct conversion *, struct event_producer *, struct error *),
                        struct error *error)
{
    struct own_fd journal = own_fd_adopt(open(conversion->journal, O_RDONLY | O_CLOEXEC));
    if (journal.fd < 0)
        return error_system(error, -errno, "cannot open %s", conversion->journal);
    struct journal_source opened = {{read_journal}, conversion, journal.fd};
    int err = use(conversion, &opened.source, error);
    own_fd_close(&journal);
    return err;
}

int convert_journal(struct conversion *conversion, struct error *error)
{
    return with_journal(conversion, convert_source, error);
}

static int keep_journal(struct conversion *conversion, struct event_producer *source,
                        struct error *error)
{
    /* A journal that its job wrote whole is read only if someone wants the events. */
    bool is_whole = outcome_has_trace(conversion->known->outcome) &&
                    conversion->known->outcome != SIDETRACE_OUTCOME_TRUNCATED;
    for (size_t at = 0; at < conversion->known->source_count; at++)
        is_whole &= /* these are counted by reading them */
            strcmp(conversion->known->sources[at].name, "children") != 0 &&
            strcmp(conversion->known->sources[at].name, XLA_SOURCE) != 0;
    conversion->info.report = *conversion->known;
    int err =
        is_whole && !conversion->observer ? 0 : read_into(conversion, source, NULL, NULL, error);
    if (err == 0 && rename(conversion->journal, conversion->output) != 0)
        err = error_system(error, -errno, "cannot write %s", conversion->output);
    return err;
}

static void end_write_stage(struct sidetrace_report *report, int64_t duration_ns,
                            const struct error *error, const char *journal)
{
    enum sidetrace_stage stage = SIDETRACE_STAGE_WRITE;
    struct report_facts facts = {0};
    report->stages[stage] = (struct sidetrace_stage_report){SIDETRACE_STATUS_OK, duration_ns};
    if (error->code == -ECANCELED)
        facts_add(&facts, REASON_CANCELLED, stage);
    else if (error->code == -ENOENT || error->code == -ENODATA)
        facts_add_detail(&facts,
                         error->code == -ENOENT ? REASON_DIRECTORY_GONE : REASON_EMPTY_JOURNAL,
                         stage, "%s", error->text);
    else if (error->code != 0)
        facts_add_detail(&facts, error->code == -ENOMEM ? REASON_WRITE_RESOURCES : REASON_WRITE_IO,
                         stage, "%s. The journal is kept; run: sidetrace convert %s", error->text,
                         journal);
    report_settle(report, &facts);
}

void convert_capture(struct conversion *conversion, struct sidetrace_report *report,
                     int64_t began_ns)
{
    struct error error = {0};
    bool is_journal = format_of(conversion->output) == FORMAT_JOURNAL;
    conversion->known = report;
    int err = with_journal(conversion, is_journal ? keep_journal : convert_source, &error);
    if (err == 0) {
        *report = conversion->info.report;
        COPY_STRING(report->output, conversion->output);
    }
    if (err == -ECANCELED || err == -ENODATA || (err == 0 && !is_journal))
        unlink(conversion->journal);
    end_write_stage(report, monotonic_ns() - began_ns, &error, conversion->journal);
}
