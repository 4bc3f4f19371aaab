/* --mine, which adds to what counts as the user's code. */
#pragma once

#include "cli/arguments.h"

#define MINE_HELP \
    "  --mine PATTERN        files whose path contains this count as your code; may be repeated\n"

enum { MAX_MINE_PATTERNS = 32 };

/* A zeroed one has no patterns. They end with NULL. */
struct mine_option {
    const char *patterns[MAX_MINE_PATTERNS + 1];
    size_t count;
};

static inline bool take_mine(struct arguments *arguments, struct mine_option *mine)
{
    if (!take_value(arguments, "--mine", &mine->patterns[mine->count]))
        return false;
    if (!mine->patterns[mine->count][0])
        refuse_usage(arguments, "--mine: the pattern is empty");
    if (mine->count++ == MAX_MINE_PATTERNS)
        refuse_usage(arguments, "--mine: at most %d patterns", MAX_MINE_PATTERNS);
    return true;
}
