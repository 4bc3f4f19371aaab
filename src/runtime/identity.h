/* Who this process is: its name and rank. */
#pragma once

#include "model/trace.h"

enum rank_origin { RANK_NONE, RANK_FROM_ENVIRONMENT, RANK_FROM_PROGRAM };

struct process_identity {
    struct process_facts facts;
    char host[72];
    int64_t pid;
    int64_t rank; /* without one 0, or see process_rank_by_pid */
    enum rank_origin rank_origin;
    int64_t first_local_rank; /* the ranks on this node, where the launcher tells */
    int64_t local_world_size; /* or 0 */
};

/* Reads what a launcher has set. Only on the job's own threads, since getenv races with setenv. */
void process_read_environment(void);
struct process_identity process_identify(void);
int64_t process_rank(void);
/* Stands for the launcher's variable and its value, or is 0. Only on the job's own threads. */
uint64_t process_launcher_tag(void);
/* The rank that the program gives, which the environment does not replace. */
void process_set_rank(int rank, int world_size, const char *backend);
/* For one of several processes that have no rank. Any that it gets later replaces this. */
void process_rank_by_pid(void);
/* The parent of a process, or 0. */
int64_t parent_of(int64_t pid);
