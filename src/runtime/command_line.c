#include "runtime/command_line.h"

#include <strings.h>

#define HIDDEN "***"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"

/* If one of the words begins here, the end of the name that it is part of. */
static const char *secret_name_end(const char *at)
{
    static const char *const words[] = {"token", "secret", "password", "passwd", "key"};
    for (size_t word = 0; word < COUNT_OF(words); word++)
        if (strncasecmp(at, words[word], strlen(words[word])) == 0)
            return at + strspn(at, NAME_CHARACTERS);
    return NULL;
}

/* Where a secret begins, or NULL. An argument may be a script or JSON, so where the secret ends
 * cannot be told. */
static const char *find_secret(const char *argument)
{
    for (const char *at = argument; *at; at++) {
        const char *end = secret_name_end(at);
        if (end) {
            end += strspn(end, "\\\"']");
            if (*end && strchr("=: \t", *end))
                return end + 1;
        } else if (strncmp(at, "://", 3) == 0) { /* a URL's user and password */
            const char *authority = at + 3;
            if (authority[strcspn(authority, "@/ ")] == '@')
                return authority;
        }
    }
    return NULL;
}

static bool is_secret_flag(const char *argument)
{
    for (const char *at = argument; argument[0] == '-' && *at && *at != '='; at++) {
        const char *end = secret_name_end(at);
        if (end && !*end)
            return true;
    }
    return false;
}

static void add_argument(struct buffer *out, const char *argument)
{
    const char *secret = find_secret(argument);
    size_t length = secret ? (size_t)(secret - argument) : strlen(argument);
    bool is_plain = length > 0 && strspn(argument, NAME_CHARACTERS "/=:,+@%") >= length;
    buffer_add_string(out, is_plain ? "" : "'");
    for (size_t at = 0; at < length; at++) {
        if (argument[at] == '\'')
            buffer_add_string(out, "'\\''");
        else
            buffer_add_byte(out, (char)((unsigned char)argument[at] < ' ' ? ' ' : argument[at]));
    }
    buffer_add_string(out, secret ? HIDDEN : "");
    buffer_add_string(out, is_plain ? "" : "'");
}

void command_line_format(struct buffer *out, struct text arguments)
{
    bool follows_secret_flag = false;
    for (size_t at = 0; at < arguments.length; at += strlen(arguments.bytes + at) + 1) {
        const char *argument = arguments.bytes + at;
        buffer_add_string(out, at > 0 ? " " : "");
        if (follows_secret_flag && strncmp(argument, "--", 2) != 0)
            buffer_add_string(out, HIDDEN);
        else
            add_argument(out, argument);
        follows_secret_flag = is_secret_flag(argument);
    }
}
