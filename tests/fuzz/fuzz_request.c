/* Lines of FIELD=VALUE: units, times and activities. A job reads the request that was typed. */
#include "checks.h"

#include <stdlib.h>

#include "flight/options.h"
#include "protocol/protocol.h"
#include "request/fields.h"

static void check_as_flight_option(const char *field, const char *value)
{
    struct sidetrace_flight given = {.size = sizeof given};
    struct sidetrace_flight accepted;
    struct error error = {0};
    if (fields_set(&flight_table, &given, field, value, &error) == 0 &&
        flight_options_accept(&accepted, &given, &error) == 0)
        CHECK(accepted.ring_size > 0 && accepted.cooldown_ns > 0 && accepted.hang_ns >= 0);
    else
        CHECK(error.code == -EINVAL && error.text[0]);
}

static void set_field(struct sidetrace_request *request, char *line)
{
    const char *field = strsep(&line, "=");
    struct sidetrace_request before = *request;
    struct error error = {0};
    check_as_flight_option(field, line ? line : "");
    int err = request_set(request, field, line ? line : "", &error);
    CHECK(err == error.code);
    CHECK(err == 0 || (err == -EINVAL && memcmp(&before, request, sizeof before) == 0));
}

static void check_arrival(const struct sidetrace_request *sent)
{
    struct buffer line = {0};
    struct command command = {.operation = OP_CAPTURE, .request = *sent};
    struct error error = {0};
    command_encode(&line, &command);
    CHECK(command_decode(buffer_text(&line), &command, &error) == 0);
    CHECK(strcmp(command.output, sent->output ? sent->output : "") == 0);
    command.request.output = sent->output;
    CHECK(memcmp(&command.request, sent, sizeof *sent) == 0);
    buffer_free(&line);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *lines = strndup((const char *)data, size);
    struct sidetrace_request request;
    sidetrace_request_init(&request);
    for (char *rest = lines; rest;)
        set_field(&request, strsep(&rest, "\n"));
    check_arrival(&request);
    struct sidetrace_request accepted;
    struct error error = {0};
    if (request_accept(&accepted, &request, &error) == 0)
        check_arrival(&accepted);
    free(lines);
    return 0;
}
