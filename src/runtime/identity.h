/* Who this process is: its name and rank. */
#pragma once

#include "model/trace.h"

enum rank_origin { RANK_NONE, RANK_FROM_ENVIRONMENT, RANK_FROM_PROGRAM };

struct process_identity {
    struct process_facts facts;
    char host[72];
    int64_t pid;
    int64_t rank; /* 0 without one */
    enum rank_origin rank_origin;
    bool has_own_rank;        /* the program set it in this very process */
    int64_t first_local_rank; /* the ranks on this node, where the launcher tells */
    int64_t local_world_size; /* or 0 */
};

/* Reads what a launcher has set. Only on the job's own threads, since getenv races with setenv. */
void process_read_environment(void);
struct process_identity process_identify(void);
