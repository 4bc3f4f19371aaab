/* The time that a step spends in collectives on the host. */
#pragma once

/* For good. It needs aten_attach to have succeeded, and the GIL, which keeps forks out. */
void collective_time_start(void);
