/* Reads an XSpace into the event stream, with memory only for one plane's names. */
#pragma once

#include "base/proto_reader.h"
#include "xspace/window.h"

/* Set the file as its header says, and zero the rest. Errors and damage are the file's. */
struct xspace_reader {
    struct proto_file file;

    /* Set by xspace_read_info. */
    int64_t planes;
    int64_t start_ns; /* Unix time, or 0 if its times are */
    bool is_by_sidetrace;
    char complaint[256]; /* its first error or warning, which XLA gives for events that it lost */

    int64_t pid;
    const struct xspace_window *window; /* or NULL, for all events */
};

/* Also sets the info's host and pid, or the whole report if sidetrace wrote the file. */
void xspace_read_info(struct xspace_reader *reader, struct trace_info *info);
/* It does not call `begin`. 0 or a negative errno. */
int xspace_read_events(struct xspace_reader *reader, struct event_consumer *consumer);
