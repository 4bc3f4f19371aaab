/* Builds and loads the PyTorch add-on. It never needs the GIL. */
#pragma once

#include "../sidetrace/_addon/addon.h"
#include "sidetrace_source.h"

/* Once, before the rest. The loader keeps the strings; both lists end with NULL. */
void loader_plan(const char *library, char *const *command, char *const *environment);
bool loader_has_plan(void);

/* Waits for a build if one is needed. On failure, fills in the call's reason and message. */
const struct addon *loader_load(struct sidetrace_source_call *call);
/* Never waits. NULL if it is not loaded yet. */
const struct addon *loader_loaded(void);
/* Keeps the library from being opened during Python's forks, whose children go on to load modules
 * and need a dynamic loader that is at rest. A fork handler could not do this without deadlocks. */
void loader_hold(bool is_held);
/* No load begins after this, and none is under way. */
void loader_close(void);
