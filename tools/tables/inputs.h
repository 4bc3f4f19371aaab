/* The traces that a command was given, as files and directories. */
#pragma once

#include "analysis/job.h"

/* A zeroed list is empty. */
struct inputs {
    ARRAY(char *) paths;
    struct buffer notes; /* for the user, as note_add makes them */
};

/* Adds the traces directly in a directory, by name and with numbers in order, and fails if there
 * are none. Any other path is added as it is, for its reader to judge. 0 or a negative errno. */
int inputs_add_all(struct inputs *inputs, const char *path, struct error *error);
/* The same, but of a directory with several sets of traces only the newest, which it notes. */
int inputs_add(struct inputs *inputs, const char *path, struct error *error);
/* Notes what is wrong with any trace. False if none could be read. Free the job
 * either way. */
bool inputs_analyse(struct inputs *inputs, struct job *job, struct model_options options);
void inputs_free(struct inputs *inputs);
