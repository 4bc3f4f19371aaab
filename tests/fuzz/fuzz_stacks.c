/* The lines of a job's stacks. What is accepted survives another trip, and can be put in words. */
#include "checks.h"

#include "model/thread_line.h"

/* False if a line is refused. */
static bool decode_lines(struct text rest, struct stack_dump *dump)
{
    for (const char *end; rest.length > 0 && (end = memchr(rest.bytes, '\n', rest.length));) {
        struct text line = {rest.bytes, (size_t)(end - rest.bytes)};
        struct error error = {0};
        int err = stack_dump_decode(dump, line, &error);
        CHECK(err == error.code);
        if (err)
            return false;
        rest = (struct text){end + 1, rest.length - line.length - 1};
    }
    return true;
}

static void describe(const struct stack_dump *dump)
{
    struct buffer text = {0};
    for (size_t at = 0; at < dump->processes.count; at++) {
        const struct dumped_process *process = &dump->processes.items[at];
        CHECK((leading_thread(process) != NULL) == (process->threads.count > 0));
        for (size_t thread = 0; thread < process->threads.count; thread++)
            thread_line_add_text(&text, &process->threads.items[thread]);
    }
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stack_dump dumps[2] = {0};
    struct buffer lines[2] = {0};
    decode_lines(input_text(data, size), &dumps[0]);
    describe(&dumps[0]);
    stack_dump_encode(&lines[0], &dumps[0]);
    CHECK(decode_lines(buffer_text(&lines[0]), &dumps[1]));
    stack_dump_encode(&lines[1], &dumps[1]);
    CHECK(text_equals(buffer_text(&lines[0]), buffer_text(&lines[1])));
    for (size_t at = 0; at < COUNT_OF(dumps); at++) {
        stack_dump_free(&dumps[at]);
        buffer_free(&lines[at]);
    }
    return 0;
}
