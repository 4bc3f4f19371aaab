/* Gives an XSpace's event the category and the arguments that the event stream knows. */
#pragma once

#include "xspace/plane.h"

enum plane_kind { PLANE_HOST, PLANE_GPU, PLANE_TPU, PLANE_OTHER };

struct xspace_origin {
    const struct xspace_plane *plane;
    enum plane_kind kind;
    int64_t device;
    const struct xspace_line *line;
    bool is_by_sidetrace;
};

/* XLA names the threads of its pools so. */
static inline bool is_xla_thread(const struct xspace_line *line)
{
    return text_starts(text_of(line->name), "tf_");
}

/* Sets all of `event` but its row and times. Its arguments are kept in `args`. */
void xspace_describe(const struct xspace_origin *origin, const struct xspace_event *from,
                     struct trace_event *event, struct xspace_args *args);
