#include "render/output.h"

#include <stdarg.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/escape.h"
#include "model/report.h"

enum { LONGEST_LINE = 8 * KIB };

static bool has_progress_line;

enum exit_status exit_status_of(enum sidetrace_outcome outcome)
{
    if (outcome_has_trace(outcome))
        return outcome == SIDETRACE_OUTCOME_COMPLETE ? EXIT_COMPLETE : EXIT_INCOMPLETE;
    return outcome == SIDETRACE_OUTCOME_REJECTED ? EXIT_REJECTED : EXIT_FAILED;
}

static void print_to(FILE *stream, struct buffer *text)
{
    progress_clear();
    if (text->failed) {
        fputs("sidetrace: out of memory\n", stderr);
        exit(EXIT_FAILED);
    }
    fwrite(buffer_text(text).bytes, 1, text->length, stream);
    fflush(stream);
    buffer_free(text);
}

__attribute__((format(printf, 3, 0))) static void print_line(FILE *stream, const char *prefix,
                                                             const char *format, va_list args)
{
    char line[LONGEST_LINE];
    vsnprintf(line, sizeof line, format, args);
    struct buffer text = {0};
    buffer_add_string(&text, prefix);
    terminal_add_text(&text, text_of(line));
    buffer_add_byte(&text, '\n');
    print_to(stream, &text);
}

void say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(stdout, "", format, args);
    va_end(args);
}

void complain(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line(stderr, "sidetrace: ", format, args);
    va_end(args);
}

void print_buffer(struct buffer *text)
{
    print_to(stdout, text);
}

struct json_emitter begin_json_line(struct buffer *line, json_escaper *escape)
{
    struct json_emitter json = json_spaced(line, escape);
    json_emit_object(&json, NULL);
    return json;
}

void print_json_line(struct json_emitter *json)
{
    json_end_object(json);
    buffer_add_byte(json->out, '\n');
    print_buffer(json->out);
}

void print_report_json(const struct sidetrace_report *report)
{
    struct buffer text = {0};
    report_add_json(&text, report, json_add_bytes);
    buffer_add_byte(&text, '\n');
    print_buffer(&text);
}

void note_add(struct buffer *notes, const char *format, ...)
{
    char line[LONGEST_LINE];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    buffer_add(notes, line, strlen(line) + 1);
}

void complain_of_notes(struct buffer *notes)
{
    for (size_t at = 0; at < notes->length; at += strlen(notes->bytes + at) + 1)
        complain("%s", notes->bytes + at);
    buffer_free(notes);
}

void note_outcome(struct buffer *notes, const char *who, const struct sidetrace_report *report)
{
    if (report->outcome > SIDETRACE_OUTCOME_COMPLETE)
        note_add(notes, "%s%s%s in stage %s (%s): %s", who, who[0] ? ": " : "",
                 sidetrace_outcome_name(report->outcome), sidetrace_stage_name(report->stage),
                 report->reason, report->message);
}

/* The failed sources' names and reasons, in any order. */
static uint64_t hash_failures(const struct sidetrace_report *report)
{
    uint64_t sum = 0;
    for (size_t at = 0; at < MIN(report->source_count, COUNT_OF(report->sources)); at++) {
        const struct sidetrace_source_report *source = &report->sources[at];
        if (source->status == SIDETRACE_STATUS_ERROR)
            sum += hash_add(hash_text(text_of(source->name)),
                            (int64_t)hash_text(text_of(source->reason)));
    }
    return sum;
}

bool are_partial_alike(const struct sidetrace_report *one, const struct sidetrace_report *other)
{
    return one->outcome == SIDETRACE_OUTCOME_PARTIAL && other->outcome == one->outcome &&
           other->stage == one->stage && strcmp(one->reason, other->reason) == 0 &&
           hash_failures(one) == hash_failures(other);
}

void complain_of_outcome(const char *who, const struct sidetrace_report *report)
{
    struct buffer notes = {0};
    note_outcome(&notes, who, report);
    complain_of_notes(&notes);
}

bool progress_is_shown(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

void progress_show(const char *format, ...)
{
    if (!progress_is_shown())
        return;
    /* A line that wrapped could not be replaced. */
    char line[256];
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    va_list args;
    va_start(args, format);
    vsnprintf(line, window.ws_col > 0 ? MIN(sizeof line, window.ws_col) : sizeof line, format,
              args);
    va_end(args);
    fprintf(stderr, "\r%s\033[K", line);
    has_progress_line = true;
}

void progress_clear(void)
{
    if (has_progress_line)
        fputs("\r\033[K", stderr);
    has_progress_line = false;
}
