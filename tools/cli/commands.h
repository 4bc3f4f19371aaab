#pragma once

#include "cli/arguments.h"
#include "render/output.h"

struct subcommand {
    const char *name;
    const char *purpose; /* at most 30 characters */
    void (*print_help)(void);
    /* Returns the exit status. */
    int (*run)(struct arguments *arguments);
};

extern const struct subcommand run_command, ls_command, capture_command, status_command,
    stacks_command, stop_command, cancel_command, toggle_command, summary_command, convert_command,
    merge_command, diff_command, report_command, view_command, doctor_command, enable_command,
    disable_command, attach_command, top_command;
