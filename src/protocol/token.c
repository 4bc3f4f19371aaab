#include "protocol/token.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "protocol/sockets.h"

enum { RANDOM_BYTES = 24 };

static int set_token(struct token *token, struct text text, const char *origin, struct error *error)
{
    if (text_starts(text, "\xef\xbb\xbf"))
        text = (struct text){text.bytes + 3, text.length - 3};
    while (text.length > 0 && isspace((unsigned char)text.bytes[0]))
        text = (struct text){text.bytes + 1, text.length - 1};
    while (text.length > 0 && isspace((unsigned char)text.bytes[text.length - 1]))
        text.length--;
    if (text.length == 0 || text.length >= sizeof token->text ||
        memchr(text.bytes, '\0', text.length))
        return error_set(error, -EINVAL, "the token in %s must be text of 1 to %zu bytes", origin,
                         sizeof token->text - 1);
    *token = (struct token){0};
    memcpy(token->text, text.bytes, text.length);
    return 0;
}

int token_source_init(struct token_source *source, const char *file, struct error *error)
{
    const char *given = getenv("SIDETRACE_TOKEN");
    source->given.text[0] = source->file[0] = '\0';
    if (sockets_directory_name(source->directory, error) != 0)
        return error->code;
    if (!file && given && *given)
        return set_token(&source->given, text_of(given), "SIDETRACE_TOKEN", error);
    file = file ? file : getenv("SIDETRACE_TOKEN_FILE");
    int err = file && *file ? path_absolute(source->file, file) : 0;
    return err ? error_system(error, err, "cannot use the token's file") : 0;
}

/* Of several ranks that do this at once, the first link stands. */
static int create(const char *path, struct error *error)
{
    unsigned char secret[RANDOM_BYTES];
    char text[2 * RANDOM_BYTES + 1];
    char unfinished[PATH_MAX];
    if (getrandom(secret, sizeof secret, 0) != sizeof secret)
        return error_system(error, -errno, "cannot make a token");
    for (size_t at = 0; at < sizeof secret; at++)
        snprintf(text + 2 * at, 3, "%02x", secret[at]);
    text[sizeof text - 1] = '\n';
    int err = path_format(unfinished, "%s.XXXXXX", path);
    int fd = err ? -1 : mkostemp(unfinished, O_CLOEXEC);
    if (fd < 0)
        return error_system(error, err ? err : -errno, "cannot make %s", path);
    err = write_all(fd, text, sizeof text);
    close(fd);
    if (err == 0 && link(unfinished, path) != 0 && errno != EEXIST)
        err = -errno;
    unlink(unfinished);
    return err ? error_system(error, err, "cannot make %s", path) : 0;
}

static int find_own_file(const char *directory, bool may_create, char *path, struct error *error)
{
    struct stat file;
    if (path_format(path, "%s/token", directory) != 0)
        return error_system(error, -ENAMETOOLONG, "cannot use SIDETRACE_DIR");
    if (may_create && access(path, F_OK) != 0 && create(path, error) != 0)
        return error->code;
    if (lstat(path, &file) != 0)
        return error_set(
            error, -ENOKEY,
            "there is no token here; set SIDETRACE_TOKEN or SIDETRACE_TOKEN_FILE to the job's");
    if (!S_ISREG(file.st_mode) || file.st_uid != geteuid() || (file.st_mode & 077))
        return error_set(error, -EPERM, "%s is not a private file of this user; remove it", path);
    return 0;
}

int token_read(const struct token_source *source, bool may_create, struct token *token,
               struct error *error)
{
    char path[PATH_MAX];
    char contents[2 * sizeof token->text];
    size_t length;
    if (source->given.text[0]) {
        *token = source->given;
        return 0;
    }
    COPY_STRING(path, source->file);
    if (!path[0] && find_own_file(source->directory, may_create, path, error) != 0)
        return error->code;
    int err = read_small_file(path, contents, sizeof contents, &length);
    return err ? error_system(error, err, "cannot read the token in %s", path)
               : set_token(token, (struct text){contents, length}, path, error);
}

bool token_equals(const struct token *one, const struct token *other)
{
    volatile unsigned char difference = 0;
    for (size_t at = 0; at < sizeof one->text; at++)
        difference |= (unsigned char)(one->text[at] ^ other->text[at]);
    return difference == 0;
}
