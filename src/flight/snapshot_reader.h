/* A capture of the past: its drain takes an excerpt of the ring in place of live records. */
#pragma once

#include "capture/state.h"
#include "ring/excerpt.h"

/* Takes the excerpt, places the window, and fills in the report's account of it. */
void look_back(sidetrace_capture *capture, struct excerpt *excerpt, struct error *error);
