/* Looks for a job's ranks again and again. It has a thread, since a look can take seconds. */
#pragma once

#include "cli/targets.h"

/* Follows the job of that process until the command ends; the options must last as long. Returns a
 * descriptor that is readable when there is a new list, or a negative errno. */
int rediscovery_start(const struct target_options *options, const struct found_process *member,
                      size_t rank_count);
/* The list is then the caller's. False if there is no new one. */
bool rediscovery_take(process_list *found);
