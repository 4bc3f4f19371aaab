/* `stacks --native`: adds C frames to the Python stacks that the ranks have given. */
#pragma once

#include "client/fetch_stacks.h"

/* Also adds the threads that run no Python, and those of a process that did not answer. Each line
 * of `problems` says why some have no C frames. */
void add_native_frames(process_list *ranks, struct rank_stacks *stacks, struct buffer *problems);
