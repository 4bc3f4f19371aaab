#include "protocol/address.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/string_table.h"

enum { MAX_DIGITS = 9, MAX_RANGES_IN_A_NAME = 4, LONGEST_ITEM = 300 };

static struct text after(struct text text, size_t length)
{
    return (struct text){text.bytes + length, text.length - length};
}

/* The length of the start that has none of these bytes. */
static size_t length_without(struct text text, const char *stops)
{
    size_t length = 0;
    while (length < text.length && !(text.bytes[length] && strchr(stops, text.bytes[length])))
        length++;
    return length;
}

static bool read_number(struct text text, int64_t *number)
{
    *number = 0;
    for (size_t at = 0; at < text.length; at++) {
        if (!isdigit((unsigned char)text.bytes[at]) || at == MAX_DIGITS)
            return false;
        *number = 10 * *number + (text.bytes[at] - '0');
    }
    return text.length > 0;
}

static bool is_host_name(struct text host)
{
    for (size_t at = 0; at < host.length; at++)
        if (!isalnum((unsigned char)host.bytes[at]) &&
            !(host.bytes[at] && strchr(".-_:%", host.bytes[at])))
            return false;
    return true;
}

int address_parse(struct text text, struct address *address, struct error *error)
{
    struct text host = {text.bytes, length_without(text, ":")};
    struct text port = after(text, host.length);
    int64_t number = DEFAULT_PORT;
    if (read_number(text, &number)) {
        host = port = TEXT("");
    } else if (text_starts(text, "[") && length_without(text, "]") < text.length) {
        host = (struct text){text.bytes + 1, length_without(text, "]") - 1};
        port = after(text, host.length + 2);
    } else if (port.length > 1 && memchr(port.bytes + 1, ':', port.length - 1)) {
        host = text; /* IPv6 without a port */
        port = TEXT("");
    }
    if (host.length > 0 && port.length == 0)
        number = DEFAULT_PORT;
    if (text.length == 0 || host.length >= sizeof address->host || !is_host_name(host) ||
        (port.length > 0 && (port.bytes[0] != ':' || !read_number(after(port, 1), &number))) ||
        number > UINT16_MAX)
        return error_set(error, -EINVAL,
                         "'%.*s' is not an address such as node1:9012 or [::1]:9012",
                         (int)MIN(text.length, 80), text.bytes);
    copy_text(address->host, sizeof address->host, host.length > 0 ? host : TEXT("127.0.0.1"));
    address->port = (int)number;
    return 0;
}

struct address_text address_text(const struct address *address)
{
    struct address_text result;
    bool is_ipv6 = strchr(address->host, ':') != NULL;
    snprintf(result.text, sizeof result.text, is_ipv6 ? "[%s]:%d" : "%s:%d", address->host,
             address->port);
    return result;
}

/* Takes "7" or "01-16" off the front of a list. `width` is that of the first number. */
static bool take_range(struct text *list, struct rank_range *range, int *width)
{
    struct text item = {list->bytes, length_without(*list, ",")};
    struct text first = {item.bytes, length_without(item, "-")};
    bool has_more = item.length < list->length;
    *list = after(*list, item.length + has_more);
    *width = (int)first.length;
    return read_number(first, &range->first) &&
           read_number(first.length < item.length ? after(item, first.length + 1) : first,
                       &range->last) &&
           range->first <= range->last && (!has_more || list->length > 0);
}

struct expansion {
    address_list *list;
    struct string_table seen;
    size_t made;
    struct error *error;
};

static int add_address(struct expansion *expansion, struct text text)
{
    struct address address = {0};
    if (address_parse(text, &address, expansion->error) != 0)
        return -EINVAL;
    if (++expansion->made > MAX_LISTED)
        return error_set(expansion->error, -EINVAL, "the list has more than %d hosts", MAX_LISTED);
    int64_t *times = string_table_value(&expansion->seen, 0, text_of(address_text(&address).text));
    if (times && ++*times > 1)
        return 0;
    struct address *added = times ? ARRAY_PUSH(expansion->list) : NULL;
    if (!added)
        return error_system(expansion->error, -ENOMEM, "cannot read the list of hosts");
    *added = address;
    return 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as a name has ranges */
static int expand(struct expansion *expansion, const char *done, struct text rest, int depth)
{
    char name[LONGEST_ITEM];
    size_t plain = !done[0] && text_starts(rest, "[") ? rest.length : length_without(rest, "[");
    int length =
        snprintf(name, sizeof name, "%s%.*s", done, (int)MIN(plain, sizeof name), rest.bytes);
    if (plain == rest.length)
        return add_address(expansion, (struct text){name, MIN((size_t)length, sizeof name - 1)});
    rest = after(rest, plain + 1);
    struct text ranges = {rest.bytes, length_without(rest, "]")};
    bool is_valid = ranges.length < rest.length && depth < MAX_RANGES_IN_A_NAME &&
                    (size_t)length + MAX_DIGITS < sizeof name;
    struct text tail = after(rest, MIN(ranges.length + 1, rest.length));
    do {
        struct rank_range range;
        int width;
        if (!is_valid || !take_range(&ranges, &range, &width))
            return error_set(expansion->error, -EINVAL,
                             "'%.80s[%.*s' is not a list of hosts such as node[01-16,20]", name,
                             (int)MIN(rest.length, 80), rest.bytes);
        for (int64_t number = range.first; number <= range.last; number++) {
            snprintf(name + length, sizeof name - (size_t)length, "%0*" PRId64, width, number);
            if (expand(expansion, name, tail, depth + 1) != 0)
                return expansion->error->code;
        }
        name[length] = '\0';
    } while (ranges.length > 0);
    return 0;
}

int address_list_parse(const char *text, address_list *list, struct error *error)
{
    struct expansion expansion = {.list = list, .error = error};
    int err = 0;
    while (err == 0 && *text) {
        size_t length = 0;
        for (bool is_inside = false;
             text[length] && (is_inside || !strchr(", \t\r\n", text[length])); length++)
            is_inside = text[length] == '[' || (is_inside && text[length] != ']');
        if (length > 0)
            err = expand(&expansion, "", (struct text){text, length}, 0);
        text += length + (text[length] != '\0');
    }
    string_table_free(&expansion.seen);
    return err == 0 && list->count == 0 ? error_set(error, -EINVAL, "the list of hosts is empty")
                                        : err;
}

int rank_list_parse(const char *text, rank_list *list, struct error *error)
{
    struct text rest = text_of(text);
    int64_t total = 0;
    do {
        struct rank_range range;
        int width;
        if (!take_range(&rest, &range, &width))
            return error_set(error, -EINVAL, "ranks: '%.80s' is not a list such as 0,4-7", text);
        if ((total += range.last - range.first + 1) > MAX_LISTED)
            return error_set(error, -EINVAL, "ranks: the list has more than %d", MAX_LISTED);
        struct rank_range *added = ARRAY_PUSH(list);
        if (!added)
            return error_system(error, -ENOMEM, "ranks");
        *added = range;
    } while (rest.length > 0);
    return 0;
}

bool rank_list_has(const rank_list *list, int64_t rank)
{
    for (size_t at = 0; at < list->count; at++)
        if (rank >= list->items[at].first && rank <= list->items[at].last)
            return true;
    return list->count == 0;
}
