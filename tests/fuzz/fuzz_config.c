/* Kineto's configuration text gives a valid request, or a refusal with its line. */
#include "checks.h"

#include <stdlib.h>

#include "request/fields.h"
#include "request/kineto_config.h"

static int translate(struct config *config, struct text text, struct sidetrace_request *request,
                     bool is_from_dynolog)
{
    struct error error = {0};
    struct sidetrace_request accepted;
    sidetrace_request_init(request);
    if (config_parse(config, text, &error) != 0 ||
        config_apply(config, request, is_from_dynolog, &error) != 0) {
        CHECK(error.code == -EINVAL && text_starts(text_of(error.text), "line "));
        return (int)strtol(error.text + strlen("line "), NULL, 10);
    }
    CHECK((request->steps == 0) != (request->duration_ns == 0));
    CHECK(strlen(config->idle) < sizeof config->idle - 1);
    CHECK(request_accept(&accepted, request, &error) == 0);
    config_catch_up(config, request, 1000);
    CHECK(request_accept(&accepted, request, &error) == 0);
    return 0;
}

/* With a byte-order mark and CRLF. */
static void add_as_on_windows(struct buffer *out, struct text text)
{
    buffer_add_string(out, "\xef\xbb\xbf");
    for (size_t at = 0; at < text.length; at++) {
        if (text.bytes[at] == '\n' && (at == 0 || text.bytes[at - 1] != '\r'))
            buffer_add_byte(out, '\r');
        buffer_add_byte(out, text.bytes[at]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config config;
    struct sidetrace_request plain;
    struct sidetrace_request other;
    struct buffer windows = {0};
    add_as_on_windows(&windows, input_text(data, size));
    int bad_line = translate(&config, input_text(data, size), &plain, false);
    CHECK(translate(&config, buffer_text(&windows), &other, false) == bad_line);
    CHECK(memcmp(&plain, &other, sizeof plain) == 0);
    CHECK(translate(&config, input_text(data, size), &other, true) == bad_line);
    buffer_free(&windows);
    return 0;
}
