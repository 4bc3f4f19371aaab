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
    check_round_trip(input_text(data, size), encode_again);
    return 0;
}
