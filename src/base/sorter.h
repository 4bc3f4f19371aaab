/* Sorts more records than fit in memory. Sorted runs go to a file without a name, and are merged
 * through 16 KiB of memory each. Records with equal keys keep their order. */
#pragma once

#include "base/buffer.h"
#include "base/own_fds.h"

/* Compared from the first word to the last. */
struct sort_key {
    int64_t words[4];
};

struct sorter_run;

/* Set the first two members and zero the rest. */
struct sorter {
    const char *beside; /* the file is made in this path's directory, if it is needed */
    size_t run_size;

    struct buffer records;
    size_t record_count;
    ARRAY(struct sorter_run) runs;
    struct own_fd spool; /* open if there are runs */
    int64_t spool_size;
};

typedef int sorter_taker(void *context, const struct sort_key *key, struct text record);

/* Both return 0 or a negative errno, such as one from `take`. Nothing is added after a drain. */
int sorter_add(struct sorter *sorter, const struct sort_key *key, struct text record);
int sorter_drain(struct sorter *sorter, sorter_taker *take, void *context);
void sorter_free(struct sorter *sorter);
