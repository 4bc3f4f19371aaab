#include "monitor/metrics_request.h"

/* Takes what is before the separator, and the separator, off the front. */
static bool take_until(struct text *rest, char separator, struct text *taken)
{
    const char *end = rest->length > 0 ? memchr(rest->bytes, separator, rest->length) : NULL;
    if (!end)
        return false;
    *taken = (struct text){rest->bytes, (size_t)(end - rest->bytes)};
    *rest = text_from(*rest, taken->length + 1);
    return true;
}

static bool has_control_byte(struct text text)
{
    for (size_t at = 0; at < text.length; at++)
        if ((unsigned char)text.bytes[at] < ' ' && text.bytes[at] != '\t')
            return true;
    return false;
}

static struct text without_return(struct text line)
{
    line.length -= line.length > 0 && line.bytes[line.length - 1] == '\r';
    return line;
}

static enum scrape_status parse_request_line(struct text line)
{
    struct text method;
    struct text target;
    if (!take_until(&line, ' ', &method) || !take_until(&line, ' ', &target) ||
        !(text_is(line, "HTTP/1.1") || text_is(line, "HTTP/1.0")))
        return SCRAPE_MALFORMED;
    if (!text_is(method, "GET"))
        return SCRAPE_NOT_GET;
    return text_is(target, "/metrics") || text_starts(target, "/metrics?") ? SCRAPE_OK
                                                                           : SCRAPE_NOT_FOUND;
}

static bool is_header(struct text line)
{
    struct text name;
    return take_until(&line, ':', &name) && name.length > 0;
}

/* No header changes the answer, but all are read: closing a socket with unread bytes resets it. */
enum scrape_status scrape_request_parse(struct text request)
{
    struct text rest = {request.bytes, MIN(request.length, (size_t)MAX_SCRAPE_REQUEST)};
    enum scrape_status status = SCRAPE_INCOMPLETE;
    for (struct text line; take_until(&rest, '\n', &line);) {
        line = without_return(line);
        if (has_control_byte(line))
            return SCRAPE_MALFORMED;
        if (status == SCRAPE_INCOMPLETE)
            status = parse_request_line(line);
        else if (line.length == 0)
            return status;
        else if (!is_header(line))
            status = SCRAPE_MALFORMED;
        if (status == SCRAPE_MALFORMED)
            return status;
    }
    if (has_control_byte(without_return(rest))) /* such as TLS, which may never end a line */
        return SCRAPE_MALFORMED;
    return request.length < MAX_SCRAPE_REQUEST ? SCRAPE_INCOMPLETE : SCRAPE_TOO_LONG;
}
