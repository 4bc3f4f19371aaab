/* Chooses the processes that a command is meant for. */
#pragma once

#include "cli/arguments.h"
#include "client/discovery.h"
#include "protocol/address.h"
#include "render/output.h"

#define TARGET_HELP                                                                               \
    "  --pid PID             this process, or the ranks below it, where there are several jobs\n" \
    "  --hosts LIST          the ranks behind these ports, such as a:9012,b or node[01-16]\n"     \
    "  --ranks LIST          only these ranks, such as 0,4-7\n"                                   \
    "  --token-file PATH     the token for --hosts (or SIDETRACE_TOKEN, SIDETRACE_TOKEN_FILE)\n"

/* A zeroed one is the user's only job on this machine. Its lists live as long as the command. */
struct target_options {
    int64_t pid;
    bool wants_tree; /* the ranks below `pid` too if it is a rank itself, for the monitor */
    address_list hosts;
    rank_list ranks;
    const char *token_file;
};

bool take_target_option(struct arguments *arguments, struct target_options *options);

enum target_choice {
    ALL_JOBS,
    ONLY_JOB,
    ONLY_CAPTURING_JOB, /* among several, the one with a capture under way */
};

/* Keeps the ranks that `--pid` names, or with 0 all ranks. False if that pid names none. */
bool narrow_to_ranks(process_list *found, const struct target_options *options);
/* All that the options name, of which there may be none. */
enum exit_status find_ranks(process_list *ranks, const struct target_options *options);
/* Leaves at least one process in the list, or says why not and gives the exit status. */
enum exit_status choose_targets(process_list *targets, const struct target_options *options,
                                enum target_choice choice);

void print_process_table(FILE *stream, const process_list *processes);
/* Adds the pid, rank and host to an open object. */
void emit_identity(struct json_emitter *json, const struct found_process *process);
void print_status_json(const struct found_process *process);

/* Such as "rank 3 (pid 4242)". */
struct process_label {
    char text[352];
};

struct process_label process_label(const struct found_process *process);
