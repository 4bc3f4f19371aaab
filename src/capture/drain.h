/* The thread that does one capture's file work: it makes the journal, drains the pool into it, and
 * writes the trace. A disk that stalls stalls only this thread. */
#pragma once

#include "capture/state.h"

/* The thread ends, after must_seal, by setting `final` and drain_is_done. */
int drain_start(sidetrace_capture *capture);
