/* A job's answer. One that is accepted survives another trip through the protocol. */
#include "checks.h"

#include "protocol/protocol.h"

/* False if the line is refused, or is one that fuzz_stacks.c checks. */
static bool encode_again(struct text line, struct buffer *out)
{
    struct answer answer;
    struct error error = {0};
    int err = answer_decode(line, &answer, &error);
    CHECK(err == error.code);
    if (err || answer_is_of_stacks(&answer))
        return false;
    answer_encode(out, &answer);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer first = {0};
    struct buffer second = {0};
    if (encode_again(input_text(data, size), &first)) {
        struct text line = buffer_text(&first);
        check_json(line);
        CHECK(memchr(line.bytes, '\n', line.length) == line.bytes + line.length - 1);
        CHECK(encode_again(line, &second));
        CHECK(same_text(line, buffer_text(&second)));
    }
    buffer_free(&first);
    buffer_free(&second);
    return 0;
}
