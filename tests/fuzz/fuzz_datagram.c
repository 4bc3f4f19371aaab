/* What dynolog sends: the text that is found is exactly the payload, and is safe to parse. */
#include "checks.h"

#include "dynolog/datagram.h"
#include "request/kineto_config.h"

static void check_reply(struct text datagram)
{
    struct text text;
    if (datagram_read_reply(datagram, &text) != 0)
        return;
    CHECK(text.bytes == datagram.bytes + sizeof(struct datagram_header));
    CHECK(text.bytes + text.length == datagram.bytes + datagram.length);
    struct config config;
    struct error error = {0};
    CHECK(config_parse(&config, text, &error) == error.code);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_reply(input_text(data, size));
    if (size < sizeof(struct datagram_header))
        return 0;
    /* Few mutations keep the length true. */
    struct buffer mended = {0};
    size_t length = size - sizeof(struct datagram_header);
    buffer_add(&mended, &length, sizeof length);
    buffer_add(&mended, data + sizeof length, size - sizeof length);
    check_reply(buffer_text(&mended));
    buffer_free(&mended);
    return 0;
}
