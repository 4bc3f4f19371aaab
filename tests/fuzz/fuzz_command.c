/* A client's message. One that is accepted survives another trip through the protocol. */
#include "checks.h"

#include "protocol/protocol.h"

/* False if the line is refused. */
static bool encode_again(struct text line, struct buffer *out)
{
    struct command command;
    struct error error = {0};
    int err = command_decode(line, &command, &error);
    CHECK(err == error.code);
    if (err == 0)
        command_encode(out, &command);
    return err == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_round_trip(input_text(data, size), encode_again);
    return 0;
}
