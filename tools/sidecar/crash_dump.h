/* Saves the ring of a process that has died. */
#pragma once

/* Unless it ended well. Only once in a process, which must have one thread. */
void crash_dump_save(int ring_fd, const char *directory, const char *job);
