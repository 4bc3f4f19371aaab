#include "model/code_origin.h"

#include <ctype.h>

/* What precedes the next slash, which it takes off the path. False at the file's own name. */
static bool take_directory(struct text *path, struct text *directory)
{
    const char *slash = memchr(path->bytes, '/', path->length);
    if (!slash)
        return false;
    *directory = (struct text){path->bytes, (size_t)(slash - path->bytes)};
    *path = (struct text){slash + 1, path->length - directory->length - 1};
    return true;
}

/* Such as "python3.12", or "python3.14t" without the GIL. */
static bool is_python_version(struct text directory)
{
    if (!text_starts(directory, "python3."))
        return false;
    size_t first = strlen("python3.");
    size_t at = first;
    while (at < directory.length && isdigit((unsigned char)directory.bytes[at]))
        at++;
    return at > first && text_is((struct text){directory.bytes + at, directory.length - at},
                                 directory.bytes[directory.length - 1] == 't' ? "t" : "");
}

static bool is_typed_in(struct text name)
{
    return text_is(name, "<stdin>") || text_is(name, "<string>") || text_starts(name, "<stdin-") ||
           text_starts(name, "<python-input-") || text_starts(name, "<ipython-input-");
}

bool file_is_users(struct text path)
{
    if (path.length == 0)
        return false;
    if (path.bytes[0] == '<')
        return is_typed_in(path);
    bool is_in_lib = false;
    for (struct text directory; take_directory(&path, &directory);) {
        if (text_is(directory, "site-packages") || text_is(directory, "dist-packages") ||
            text_starts(directory, "torchinductor_") || (is_in_lib && is_python_version(directory)))
            return false;
        is_in_lib = text_is(directory, "lib") || text_is(directory, "lib64");
    }
    return true;
}
