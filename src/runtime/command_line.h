/* Makes a command line fit to be shown to others. Pure. */
#pragma once

#include "base/buffer.h"

/* Each of the `arguments` ends with a NUL, as in /proc/PID/cmdline. Quotes them for a shell, and
 * hides secrets. */
void command_line_format(struct buffer *out, struct text arguments);
