/* A process beside the job that holds its flight recorders' rings, and saves those of the dead. */
#pragma once

#include "base/error.h"

/* It lasts until this process, and every one whose ring it holds, has ended. */
int ring_holder_start(const char *folder, const char *job, struct fault *fault);
