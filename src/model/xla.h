/* The names by which XLA's own events are known in the event stream. */
#pragma once

#include "base/util.h"

/* Categories. Work on a GPU and the calls that launch it have Kineto's. */
#define XLA_OP_CATEGORY "xla_op"           /* an HLO operation, on a CPU or a TPU */
#define XLA_HOST_CATEGORY "xla_host"       /* on one of the program's threads */
#define XLA_RUNTIME_CATEGORY "xla_runtime" /* on a thread or a row of XLA's own */
#define XLA_PYTHON_CATEGORY "xla_python"   /* a call that XLA's Python tracer saw */

#define HLO_OP_KEY "hlo_op"
#define HLO_MODULE_KEY "hlo_module"
#define RUN_ID_KEY "run_id"
#define STEP_ROOT_KEY "_r"
#define PRODUCER_KEY "_p"

#define XLA_SOURCE "xla"

/* The function in "PjitFunction(NAME)"; empty for any other span. */
static inline struct text jitted_function(struct text span)
{
    size_t prefix = strlen("PjitFunction(");
    return text_starts(span, "PjitFunction(") && span.bytes[span.length - 1] == ')'
               ? (struct text){span.bytes + prefix, span.length - prefix - 1}
               : TEXT("");
}

/* A part of a plane of an XSpace as it is encoded, for a writer that keeps all of it. */
struct xplane_piece {
    int64_t plane; /* its position in the XSpace */
    int64_t line;  /* its position in the plane, or -1 for fields of the plane itself */
    struct text fields;
    bool is_event; /* else they are the line's or the plane's */
    int64_t start_ns;
    int64_t duration_ns;
    uint16_t start_ps; /* after start_ns */
};
