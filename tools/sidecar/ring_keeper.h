/* A process beside the job that holds its flight recorders' rings, and saves those of the dead. */
#pragma once

#include "base/error.h"

/* It lasts until this process, and every one whose ring it holds, has ended. */
int ring_keeper_start(const char *directory, const char *job, struct error *error);
