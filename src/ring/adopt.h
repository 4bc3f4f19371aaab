/* Makes a sound, private ring from the file of a process that has died. That process may have
 * written over any of it, and one that survives may still change it. */
#pragma once

#include "ring/ring.h"

struct adopted_ring {
    struct ring ring; /* its output is empty, and its pid 0, where they were damaged */
    bool is_damaged;
};

enum ring_fate {
    RING_ENDED_WELL,
    RING_CRASHED,
    RING_FATE_UNKNOWN, /* that part of it is damaged */
    RING_OF_OTHER_RELEASE,
};

enum ring_fate ring_read_fate(int fd);

/* 0 or a negative errno. From then on names_text answers from the ring, and clock_ticks counts as
 * its process did. Only while there is one thread. */
int ring_adopt(struct adopted_ring *adopted, int fd);
/* names_text must not be called after this. */
void adopted_ring_free(struct adopted_ring *adopted);
