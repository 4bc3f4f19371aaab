#include "writers/convert.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "writers/format.h"
#include "writers/writer.h"
#include "timeline/reader.h"
#include "model/report.h"

static const struct output_format {
    const struct trace_writer *writer;
    bool compresses;
} output_formats[FORMAT_COUNT] = {
    [FORMAT_FOLDER] = {&json_format, false}, /* a file that dynolog named without an ending */
    [FORMAT_JSON] = {&json_format, false},         [FORMAT_JSON_GZ] = {&json_format, true},
    [FORMAT_PERFETTO] = {&perfetto_format, false}, [FORMAT_XSPACE] = {&xspace_format, false},
};

/* Without a writer, the journal is only read. */
struct converter {
    struct trace_sink sink; /* first, so that the sink is the converter */
    struct conversion *conversion;
    const struct trace_writer *writer;
    void *state;
    struct outfile *file;
};

static int pass_begin(struct trace_sink *sink, const struct trace_info *info)
{
    struct converter *converter = (struct converter *)sink;
    return converter->writer ? converter->writer->begin(converter->state, converter->file, info)
                             : 0;
}

static int pass_event(struct trace_sink *sink, const struct trace_event *event)
{
    struct converter *converter = (struct converter *)sink;
    struct trace_sink *observer = converter->conversion->observer;
    int err = observer ? observer->event(observer, event) : 0;
    return err == 0 && converter->writer ? converter->writer->event(converter->state, event) : err;
}

static int pass_progress(struct trace_sink *sink, double fraction)
{
    const struct conversion *conversion = ((struct converter *)sink)->conversion;
    return conversion->progress ? conversion->progress(conversion->context, fraction) : 0;
}

static int read_into(struct conversion *conversion, struct trace_source *source,
                     const struct trace_writer *writer, struct outfile *file, struct fault *fault)
{
    void *state = writer ? calloc(1, writer->state_size) : NULL;
    if (writer && !state)
        return fault_system(fault, -ENOMEM, "cannot write %s", conversion->output);
    struct converter converter = {
        {.begin = pass_begin, .event = pass_event, .progress = pass_progress},
        conversion,
        writer,
        state,
        file};
    int err = source->read(source, &converter.sink, &conversion->info, fault);
    if (err == 0 && writer && (err = writer->end(state, &converter.sink)) != 0)
        fault_system(fault, err, "cannot write %s", conversion->output);
    if (writer)
        writer->free(state);
    free(state);
    return err;
}

int convert_source(struct conversion *conversion, struct trace_source *source, struct fault *fault)
{
    const struct output_format *format = &output_formats[format_of(conversion->output)];
    if (!format->writer)
        return fault_set(fault, -EINVAL, "the ending of %s names no format", conversion->output);
    struct outfile file;
    int err = outfile_open(&file, conversion->output, format->compresses, fault);
    if (err)
        return err;
    err = read_into(conversion, source, format->writer, &file, fault);
    int close_err = outfile_close(&file, err == 0, fault);
    return close_err ? close_err : err;
}

struct journal_source {
    struct trace_source source; /* first, so that the source is this */
    const struct conversion *conversion;
    int fd;
};

static int read_journal(struct trace_source *source, struct trace_sink *sink,
                        struct trace_info *info, struct fault *fault)
{
    const struct journal_source *journal = (struct journal_source *)source;
    return journal_read(journal->fd, journal->conversion->journal, journal->conversion->known, sink,
                        info, fault);
}

static int with_journal(struct conversion *conversion,
                        int (*use)(struct conversion *, struct trace_source *, struct fault *),
                        struct fault *fault)
{
    struct own_fd journal = own_fd_adopt(open(conversion->journal, O_RDONLY | O_CLOEXEC));
    if (journal.fd < 0)
        return fault_system(fault, -errno, "cannot open %s", conversion->journal);
    struct journal_source opened = {{read_journal}, conversion, journal.fd};
    int err = use(conversion, &opened.source, fault);
    own_fd_close(&journal);
    return err;
}

int convert_journal(struct conversion *conversion, struct fault *fault)
{
    return with_journal(conversion, convert_source, fault);
}

static int keep_journal(struct conversion *conversion, struct trace_source *source,
                        struct fault *fault)
{
    /* A journal that its job wrote whole is read only if someone wants the events. */
    bool is_whole = outcome_has_trace(conversion->known->outcome) &&
                    conversion->known->outcome != SIDETRACE_OUTCOME_TRUNCATED;
    for (size_t at = 0; at < conversion->known->source_count; at++)
        is_whole &=
            strcmp(conversion->known->sources[at].name, "children") != 0; /* to count them */
    conversion->info.report = *conversion->known;
    int err =
        is_whole && !conversion->observer ? 0 : read_into(conversion, source, NULL, NULL, fault);
    if (err == 0 && rename(conversion->journal, conversion->output) != 0)
        err = fault_system(fault, -errno, "cannot write %s", conversion->output);
    return err;
}

void convert_capture(struct conversion *conversion, struct sidetrace_report *report,
                     int64_t began_ns)
{
    struct fault fault = {0};
    bool is_journal = format_of(conversion->output) == FORMAT_JOURNAL;
    conversion->known = report;
    int err = with_journal(conversion, is_journal ? keep_journal : convert_source, &fault);
    if (err == 0) {
        *report = conversion->info.report;
        COPY_STRING(report->output, conversion->output);
    }
    if (err == -ECANCELED || err == -ENODATA || (err == 0 && !is_journal))
        unlink(conversion->journal);
    report_end_write(report, monotonic_ns() - began_ns, &fault, conversion->journal);
}
