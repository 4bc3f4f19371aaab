/* Opens the ring of a process that has died. */
#pragma once

#include "ring/ring.h"

/* 0 or a negative errno. It also makes names_text answer from the ring. */
int ring_adopt(struct ring *ring, int fd);
