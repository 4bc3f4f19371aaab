/* What other threads and workers were doing while the training thread waited. It needs samples. */
#pragma once

#include "analysis/views.h"

/* Without a thread, nobody was found. */
struct suspect {
    const struct thread *thread;
    struct view_row line;
    int64_t waits_ns; /* of the training thread */
};

/* For the training thread's waits in the selection's steps. */
struct suspect suspect_of_gil(const struct model *model, const struct selection *selection);
struct suspect suspect_of_cpu(const struct model *model, const struct selection *selection);
/* A DataLoader's worker, while the thread waited for one. */
struct suspect suspect_of_data(const struct model *model, const struct selection *selection);
/* Who ran whenever a wait on the selection's line ended, and so most likely ended it. */
struct suspect suspect_of_wait(const struct model *model, const struct selection *selection);

/* Whether that stack of the training thread may be waiting for a DataLoader's workers. */
bool stack_awaits_workers(const struct frame *stack);
