#include "analysis/summary.h"
#include "base/files.h"
#include "cli/interrupts.h"
#include "cli/trace_output.h"
#include "readers/read.h"
#include "render/folded.h"
#include "render/memory_pickle.h"
#include "request/units.h"
#include "rewrite/cut.h"
#include "writers/format.h"
#include "writers/outfile.h"

static void print_help(void)
{
    puts("Usage: sidetrace convert INPUT -o OUTPUT [OPTIONS]\n\n"
         "Writes a trace, or a part of it, in another format. The input is JSON from sidetrace or\n"
         "Kineto, an .xplane.pb file, or a journal, also that of a killed job. It stays as it "
         "is.\n\n"
         "  --output PATH, -o     a .json, .json.gz, .pftrace or .xplane.pb file, or a directory;\n"
         "                        .folded, for collapsed stacks; or .pickle, for PyTorch's "
         "memory_viz\n"
         "  --steps N[-M]         keep these steps, with the GPU work that they launched\n"
         "  --from TIME           keep what runs from this long after the first event\n"
         "  --to TIME             keep what runs until this long after the first event\n"
         "  --min-duration TIME   leave out shorter spans\n"
         "  --json                print the trace's report\n\n"
         "Examples:\n"
         "  sidetrace convert t.json.partial.sidetrace -o t.json\n"
         "  sidetrace convert huge.json.gz --steps 5-7 --min-duration 10us -o small.pftrace");
}

static int copy_bytes(const char *input, struct outfile *file, struct error *error)
{
    gzFile stream = gzopen(input, "rbe");
    char bytes[64 * KIB];
    int got = stream ? 0 : -1;
    while (stream && interrupts_count() == 0 && (got = gzread(stream, bytes, sizeof bytes)) > 0 &&
           outfile_write(file, (struct text){bytes, (size_t)got}) == 0)
        continue;
    int err = interrupts_count() > 0 ? -EINTR : got < 0 ? -EIO : 0;
    gzclose(stream);
    return err ? error_system(error, err, "cannot read %s", input) : 0;
}

/* Between two forms of one format nothing is translated, so nothing can be lost. */
static int copy_trace(struct conversion *conversion, struct error *error)
{
    struct outfile file;
    if (outfile_open(&file, conversion->output, format_of(conversion->output) == FORMAT_JSON_GZ,
                     error) != 0)
        return error->code;
    outfile_close(&file, copy_bytes(conversion->journal, &file, error) == 0, error);
    return error->code;
}

struct stack_reader {
    struct event_consumer consumer; /* first, so that the consumer is the reader */
    struct threads threads;
};

static int take_stack_event(struct event_consumer *consumer, const struct trace_event *event)
{
    enum call_kind kind = call_kind_of(event);
    bool is_needed = event->kind != EVENT_SPAN || kind == CALL_SAMPLE || kind == CALL_PYTHON;
    return interrupts_count() > 0 ? -EINTR
           : is_needed ? threads_add(&((struct stack_reader *)consumer)->threads, event, kind)
                       : 0;
}

static int write_folded(struct conversion *conversion, struct cut *cut, struct error *error)
{
    struct stack_reader reader = {.consumer.event = take_stack_event};
    struct buffer text = {0};
    if (cut->producer.read(&cut->producer, &reader.consumer, &conversion->info, error) == 0) {
        text.failed = threads_finish(&reader.threads) != 0;
        folded_add(&text, &reader.threads);
        if (text.failed)
            error_system(error, -ENOMEM, "cannot write %s", conversion->output);
        else if (text.length == 0)
            error_set(error, -ENODATA,
                      "%s has neither samples nor Python calls, so it has no stacks", cut->path);
        else
            save_text(conversion->output, buffer_text(&text), error);
    }
    buffer_free(&text);
    threads_free(&reader.threads);
    return error->code;
}

static int check_interrupts(struct event_consumer *consumer, double fraction)
{
    (void)consumer, (void)fraction;
    return interrupts_count() > 0 ? -EINTR : 0;
}

static int write_pickle(struct conversion *conversion, struct cut *cut, struct error *error)
{
    struct summary summary;
    struct buffer pickle = {0};
    summary_init_for_job(&summary, (struct model_options){0});
    summary.sink.progress = check_interrupts;
    summary.model.memory.keeps_changes = true;
    if (cut->producer.read(&cut->producer, &summary.sink, &conversion->info, error) == 0) {
        pickle.failed = summary_finish(&summary) != 0;
        if (!pickle.failed)
            memory_add_pickle(&pickle, &summary.model.memory);
        if (pickle.failed)
            error_system(error, -ENOMEM, "cannot write %s", conversion->output);
        else if (summary.model.memory.devices.count == 0)
            error_set(error, -ENODATA, "%s has no allocations; capture with --memory", cut->path);
        else
            save_text(conversion->output, buffer_text(&pickle), error);
    }
    buffer_free(&pickle);
    summary_free(&summary);
    return error->code;
}

static int convert(const struct arguments *arguments, struct conversion *conversion,
                   struct cut *cut, struct error *error)
{
    enum format from;
    int err = check_input(cut->path, &from, error);
    if (err)
        return err;
    if (ends_with(conversion->output, FOLDED_EXTENSION))
        return write_folded(conversion, cut, error);
    if (ends_with(conversion->output, PICKLE_EXTENSION))
        return write_pickle(conversion, cut, error);
    enum format format = format_of(conversion->output);
    bool from_journal = from == FORMAT_JOURNAL;
    if (format == FORMAT_JOURNAL && !from_journal)
        return error_set(error, -EINVAL, "%s is not a journal, and only a capture can make one",
                         cut->path);
    bool is_same_format = from == (format == FORMAT_JSON_GZ ? FORMAT_JSON : format);
    if (!is_same_format || !cut_keeps_everything(cut))
        return write_source(arguments, conversion, &cut->producer, error);
    if (trace_read_info(cut->path, &conversion->info, error) != 0)
        return error->code;
    /* A copy of a damaged file would open no better than it does. */
    return !from_journal && conversion->info.warning[0]
               ? write_source(arguments, conversion, &cut->producer, error)
               : copy_trace(conversion, error);
}

static bool take_time(struct arguments *arguments, const char *flag, int64_t *time_ns)
{
    const char *text;
    if (!take_value(arguments, flag, &text))
        return false;
    if (parse_duration(text, time_ns) != 0 || *time_ns < 0)
        refuse_usage(arguments, "%s takes a time such as 10us, 500ms or 2s, not '%s'", flag, text);
    return true;
}

static bool take_steps(struct arguments *arguments, struct cut *cut)
{
    const char *text;
    if (!take_value(arguments, "--steps", &text))
        return false;
    char first[32];
    const char *dash = strchr(text, '-');
    copy_text(first, sizeof first, (struct text){text, strcspn(text, "-")});
    if (parse_count(first, &cut->first_step) != 0 ||
        parse_count(dash ? dash + 1 : text, &cut->last_step) != 0 ||
        cut->last_step < cut->first_step)
        refuse_usage(arguments, "--steps takes a step or a range, such as 5 or 5-7, not '%s'",
                     text);
    return true;
}

static bool take_cut(struct arguments *arguments, struct cut *cut)
{
    return take_steps(arguments, cut) || take_time(arguments, "--from", &cut->from_ns) ||
           take_time(arguments, "--to", &cut->to_ns) ||
           take_time(arguments, "--min-duration", &cut->min_duration_ns);
}

static int run(struct arguments *arguments)
{
    char path[PATH_MAX] = "";
    const char *output = NULL;
    struct cut cut = cut_of(NULL, path);
    while (arguments_left(arguments))
        if (!take_value(arguments, "-o", &output) && !take_value(arguments, "--output", &output) &&
            !take_cut(arguments, &cut) && (cut.path || !take_operand(arguments, &cut.path)))
            refuse_argument(arguments);
    if (!cut.path || !output || !*output)
        refuse_usage(arguments, "an input and -o OUTPUT are needed");
    if (cut.to_ns <= cut.from_ns)
        refuse_usage(arguments, "--to must be later than --from");
    if (format_of(output) == FORMAT_JOURNAL && !cut_keeps_everything(&cut))
        refuse_usage(arguments,
                     "a journal cannot be cut; write .json, .json.gz, .pftrace or .xplane.pb");
    bool is_no_trace = ends_with(output, FOLDED_EXTENSION) || ends_with(output, PICKLE_EXTENSION);
    if (!is_no_trace || path_absolute(path, output) != 0)
        name_output(arguments, path, output, cut.path);

    struct error error = {0};
    struct conversion conversion = {.journal = cut.path, .output = path};
    interrupts_catch();
    if (convert(arguments, &conversion, &cut, &error) != 0) {
        complain("%s", error.text);
        return EXIT_FAILED;
    }
    COPY_STRING(conversion.info.report.output, path);
    /* The conversion is whole even if the capture was not, unless it had to leave something out. */
    bool lacks_some = warn_of_input(cut.path, &conversion.info);
    if (arguments->wants_json)
        print_report_json(&conversion.info.report);
    else
        say("%s", path);
    return lacks_some ? EXIT_INCOMPLETE : EXIT_COMPLETE;
}

const struct subcommand convert_command = {"convert", "cut a trace or change format", print_help,
                                           run};
