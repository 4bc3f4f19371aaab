/* What the way in which a window ended means for the report. Pure. */
#pragma once

#include "capture/window.h"
#include "model/outcome.h"

/* The window is closed. */
void window_add_facts(const struct window *window, struct report_facts *facts);
