/* Any bytes become valid UTF-8, and those that must come back do. */
#include "checks.h"

#include <math.h>
#include <stdlib.h>

#include "base/escape.h"
#include "base/json_pull.h"

static void check_double(struct text bytes)
{
    double value = 0;
    struct buffer out = {0};
    memcpy(&value, bytes.bytes, MIN(bytes.length, sizeof value));
    json_add_double(&out, value);
    check_json(buffer_text(&out));
    CHECK(!isfinite(value) || strtod(buffer_string(&out), NULL) == value);
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct text text = input_text(data, size);
    struct buffer out = {0};
    terminal_add_text(&out, text);
    json_add_text(&out, text);
    check_printable(buffer_text(&out));
    CHECK(!memchr(out.bytes, '\n', out.length));

    out.length = 0;
    json_add_text(&out, text);
    check_json(buffer_text(&out));

    struct json json;
    out.length = 0;
    json_add_bytes(&out, text);
    check_printable(buffer_text(&out));
    json_open_text(&json, buffer_text(&out));
    CHECK(text_equals(json_string(&json), text));
    CHECK(json_close(&json) == 0);
    buffer_free(&out);

    check_double(text);
    return 0;
}
