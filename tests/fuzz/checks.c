#include "checks.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <wchar.h>

#include "base/json_pull.h"
#include "findings/findings.h"
#include "render/findings_text.h"
#include "render/summary_json.h"
#include "render/summary_text.h"

void check_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

int file_holding(struct text contents)
{
    int fd = memfd_create("fuzz", 0);
    CHECK(fd >= 0);
    CHECK(pwrite(fd, contents.bytes, contents.length, 0) == (ssize_t)contents.length);
    return fd;
}

void check_printable(struct text text)
{
    static locale_t utf8;
    if (!utf8)
        utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    CHECK(utf8);
    locale_t before = uselocale(utf8);
    for (size_t at = 0, length; at < text.length; at += length) {
        wchar_t code = (unsigned char)text.bytes[at];
        length =
            code < 0x80 ? 1 : mbrtowc(&code, text.bytes + at, text.length - at, &(mbstate_t){0});
        CHECK(length <= 4 && code <= 0x10ffff);
        CHECK(code == '\n' || (code >= ' ' && code != 0x7f));
    }
    uselocale(before);
}

void check_json(struct text text)
{
    struct json json;
    check_printable(text);
    json_open_text(&json, text);
    json_skip(&json);
    CHECK(json_close(&json) == 0);
}

void check_round_trip(struct text input, bool (*encode_again)(struct text line, struct buffer *out))
{
    struct buffer first = {0};
    struct buffer second = {0};
    if (encode_again(input, &first)) {
        struct text line = buffer_text(&first);
        check_json(line);
        CHECK(memchr(line.bytes, '\n', line.length) == line.bytes + line.length - 1);
        CHECK(encode_again(line, &second));
        CHECK(text_equals(line, buffer_text(&second)));
    }
    buffer_free(&first);
    buffer_free(&second);
}

void check_summary(struct summary *summary, const struct trace_info *info)
{
    struct buffer out = {0};
    summary_finish(summary);
    struct job_trace trace = {.path = "input", .info = *info, .summary = *summary};
    struct job job = {.traces = {&trace, 1, 1}};
    CHECK(findings_draw(&job) == 0);
    int64_t phases_ns = 0;
    for (size_t phase = 0; phase < PHASES; phase++)
        phases_ns = saturating_add(phases_ns, summary->model.phases_ns[phase]);
    CHECK(phases_ns == summary->measured_ns);
    trace_add_table(&out, &trace, SIZE_MAX);
    job_add_headlines(&out, &job, 0);
    check_printable(buffer_text(&out));
    for (enum view view = 0; view < VIEWS; view++) {
        out.length = 0;
        summary_add_json(&out, &job, &trace, view, SIZE_MAX);
        check_json(buffer_text(&out));
        out.length = 0;
        struct view_table table = view_of(&trace.summary.model, view);
        view_add_table(&out, &table, view, summary->spread.count, SIZE_MAX);
        check_printable(buffer_text(&out));
        view_free(&table);
    }
    buffer_free(&out);
    free(job.findings.items);
    summary_free(summary);
}
