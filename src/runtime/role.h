/* The one rule for what a process is to its job. Every feature asks it. */
#pragma once

#include "base/util.h"

#define JOB_VARIABLE "SIDETRACE_JOB"
enum { JOB_NAME_SIZE = 64 };

enum process_role {
    PROCESS_RANK,      /* it is listed, captured and watched for itself */
    PROCESS_WORKER,    /* it records into the trace of a process above it */
    PROCESS_BYSTANDER, /* a launcher above the ranks, or a monitor beside them */
};

struct role_facts {
    bool trains;       /* it has stepped, the program has given it a rank, or it is an actor */
    bool has_own_rank; /* a launcher has given it one that its parent did not have */
    bool has_parent;   /* a process above it has loaded sidetrace for the same job */
    bool may_train;    /* `sidetrace run` started it directly, or it is instrumented */
    bool is_displaced; /* another process has shown itself to be the rank that this one seemed */
};

static inline enum process_role role_of(struct role_facts facts)
{
    bool seems_rank = facts.has_own_rank || (facts.may_train && !facts.has_parent);
    if (facts.trains || (seems_rank && !facts.is_displaced))
        return PROCESS_RANK;
    return facts.has_parent ? PROCESS_WORKER : PROCESS_BYSTANDER;
}

/* The facts about this process, now. It never waits. */
struct role_facts role_facts(void);

/* The value of JOB_VARIABLE for the job that this process is about to become. */
void role_name_job(char name[JOB_NAME_SIZE]);
/* That value as this process got it, or empty. */
const char *role_job(void);

/* What makes the processes above this one part of its job. */
enum job_bond {
    BOND_LINKED,   /* role_note_parent has found one */
    BOND_ANCESTRY, /* they have the same job's name or, without one, have joined in this way too */
};

/* From now on it shows its facts to the job's other processes on the node, and sees theirs. Without
 * this it knows only its own. On one of the job's own threads, like the next three. */
void role_join(enum job_bond bond);
/* A parent that was found in another way, with its process_launcher_tag. */
void role_note_parent(uint64_t launcher_tag);
void role_note_training(void);
/* The program uses sidetrace, or a framework that it records. */
void role_note_instrumented(void);
bool role_is_instrumented(void);
/* Keeps `trains` in that place too, until a fork. */
void role_mirror_training(_Atomic bool *mirror);

/* Called when this process, or the child of a fork, may have become a rank. For a step it runs on a
 * thread of its own. There is only ever one such function. */
void role_watch(void (*watcher)(void));
/* Waits up to a second for that thread. */
void role_await_announcements(void);
