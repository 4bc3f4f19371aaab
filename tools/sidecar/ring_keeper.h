/* A process beside the job that holds its flight recorders' rings, and saves those of the dead. */
#pragma once

#include "base/error.h"
#include "sidecar/crash_dump.h"

/* It lasts until this process, and every one whose ring it holds, has ended. */
int ring_keeper_start(const struct crash_options *options, struct error *error);
