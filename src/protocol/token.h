/* The secret that a TCP client must show. It is never printed. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "protocol/protocol.h"

/* Where a token comes from. It is noted on the caller's thread, since getenv races with setenv. */
struct token_source {
    struct token given;
    char file[PATH_MAX];
    char directory[PATH_MAX]; /* of the sockets */
};

/* `file` if it is not NULL; else SIDETRACE_TOKEN, SIDETRACE_TOKEN_FILE, or the file in the
 * directory of sockets. It does no I/O. */
int token_source_init(struct token_source *source, const char *file, struct error *error);
/* A server sets `may_create`, for the file in the directory of sockets. */
int token_read(const struct token_source *source, bool may_create, struct token *token,
               struct error *error);
/* Its time does not depend on either token. */
bool token_equals(const struct token *one, const struct token *other);
