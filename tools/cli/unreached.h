/* Says why a process cannot be captured, and what to do, from what /proc shows of it. */
#pragma once

#include "base/buffer.h"
#include "client/discovery.h"

/* The first release of Python 3 with a safe way to run code in another process. */
enum { PYTHON_FOR_ATTACH = 14 };

struct process_survey {
    int64_t pid;
    bool exists;
    uid_t user;
    int python;         /* its minor version, or 0 if it is no Python or that is not known */
    bool has_framework; /* these two are of the files that it has mapped */
    bool has_sidetrace;
    bool is_under_run;
    char directory[PATH_MAX]; /* its SIDETRACE_DIR, or empty */
    char program[256];
};

void process_survey(struct process_survey *survey, int64_t pid);
bool process_uses_other_directory(const struct process_survey *survey);
/* Sentences. */
void unreached_explain(struct buffer *out, const struct process_survey *survey);
/* Calls `tell` with such sentences for a few processes that seem to train, and that neither are
 * among `reached` nor descend from one that is. */
void unreached_list(const process_list *reached, void (*tell)(void *context, const char *text),
                    void *context);
/* The same, as complaints. */
void complain_of_unreached(const process_list *reached);
