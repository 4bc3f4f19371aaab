/* The options of `sidetrace run` that are for long jobs. */
#pragma once

#include "cli/arguments.h"
#include "monitor/options.h"

#define MONITOR_HELP                                                                      \
    "For long jobs:\n"                                                                    \
    "  --history DIR         keep each step's times there, for summary and report\n"      \
    "  --metrics [HOST:]PORT serve Prometheus's /metrics, by default on loopback\n"       \
    "  --capture-every TIME  capture all ranks this often\n"                              \
    "  --on-slowdown 10%     capture when steps stay so much slower, and say what grew\n" \
    "  --on-late-rank 10%    capture when ranks keep waiting so much of a step for one\n" \
    "  --capture-output DIR  the directory for those captures (this one)\n"               \
    "  --keep N              of each rank, keep the newest N captures and N snapshots\n"  \
    "  --on-trigger COMMAND  run it after each snapshot, with the report as its input\n"

/* Before the environment is changed. */
void monitor_options_init(struct monitor_options *options);
/* Any of these asks for the monitor. */
bool take_monitor_option(struct arguments *arguments, struct monitor_options *options);
