/* Tells the sets of traces in a directory apart, by the names that sidetrace gave them. */
#pragma once

#include "base/buffer.h"

/* If they hold several sets, frees the paths of all but the newest, closes the gaps, lowers `count`
 * and says so in a note. Files that someone else named all stay. 0 or -ENOMEM. */
int keep_newest_set(const char *directory, char **paths, size_t *count, struct buffer *notes);
