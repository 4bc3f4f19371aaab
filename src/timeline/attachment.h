/* The XSpace in a journal, laid beside the journal's own events. */
#pragma once

#include "xspace/reader.h"

/* A zeroed one is absent. */
struct attachment {
    struct xspace_reader reader;
    struct xspace_window window;
    int64_t events; /* in the window */
};

/* For each BLOCK_XSPACE. False unless it continues those before it. */
bool attachment_add_block(struct attachment *attachment, int fd, int64_t payload_offset,
                          size_t length);
/* Chooses and counts the events. `progress` only hears that it goes on. 0 or a negative errno. */
int attachment_survey(struct attachment *attachment, int64_t pid, struct work_window window,
                      struct event_consumer *progress);
int attachment_send(struct attachment *attachment, struct event_consumer *consumer);
void attachment_free(struct attachment *attachment);
