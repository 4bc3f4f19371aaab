/* Takes over the terminal, and gives it back however the command ends, short of SIGKILL. */
#pragma once

#include <poll.h>

#include "base/buffer.h"

enum { SCREEN_FDS = 2 };

struct screen_size {
    size_t columns;
    size_t rows;
};

/* Standard output is a terminal that can be redrawn. */
bool screen_is_available(void);
struct screen_size screen_size(void);

/* It blocks signals, so it must come before any thread is started. It gives the descriptors to poll
 * for screen_handle. 0 or a negative errno. */
int screen_open(struct pollfd fds[SCREEN_FDS]);
void screen_close(void);

enum screen_event { SCREEN_UNCHANGED, SCREEN_REDRAW, SCREEN_QUIT };

enum screen_event screen_handle(struct pollfd fds[SCREEN_FDS]);
/* Replaces what is shown with these lines, each of which ends with a newline and fits. */
void screen_draw(struct text lines);
