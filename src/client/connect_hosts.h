/* Connects to the ranks on other hosts, and tells which of a job's ranks are missing. */
#pragma once

#include "client/discovery.h"
#include "protocol/address.h"
#include "protocol/token.h"

/* Adds the chosen ranks of each host, in order of rank, each with a connection of its own. A host
 * or rank that cannot be reached is there too, with its error. 0 or -ENOMEM. */
int connect_hosts(const address_list *hosts, const struct token_source *token,
                  const rank_list *ranks, process_list *found);

/* Leaves out those that were not chosen. Adds, with an error, each that was chosen but is absent,
 * and if `wants_all` each that the launcher says should be on the same node. 0 or -ENOMEM. */
int choose_ranks(process_list *found, const rank_list *ranks, bool wants_all);
