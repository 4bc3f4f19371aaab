/* What the files of the XSpace writer share.
 *
 * An XSpace is one message: planes, which hold lines, which hold events in the order of their
 * starts. So xspace_writer.c encodes each event as a piece for a sorter, and xspace_layout.c puts
 * the sorted pieces in their messages. */
#pragma once

#include "base/protobuf.h"
#include "base/sorter.h"
#include "writers/writer.h"
#include "xspace/schema.h"

/* The keys of stats that the layout adds. Other names get the ids after them. */
enum xspace_stat {
    STAT_ROOT = 1,
    STAT_PRODUCER_TYPE,
    STAT_PRODUCER,
    STAT_CONSUMER_TYPE,
    STAT_CONSUMER,
    STAT_START_TIME,
    STAT_STOP_TIME,
    STAT_REPORT,
    STAT_FIRST_FREE,
};

/* Plane 0 is the host, and plane N + 1 is device N. Those after them are copied from an XSpace. */
enum { HOST_PLANE, MAX_PLANES = 65 };

/* The words of a piece's key. A longer event sorts before the ones inside it. */
enum { KEY_PLANE, KEY_LINE, KEY_START_NS, KEY_MINUS_DURATION_NS };
/* As a line or a start, it marks fields of the plane or the line itself. */
#define OWN_FIELDS INT64_MIN

/* The piece of a copied event ends with its `start_ps`. This is the last byte of any other's. The
 * job's own steps are spans with the argument `_r`. If there are any, XProf gets those as its
 * steps, and else the counted ones. */
enum xspace_role { ROLE_COUNTED_STEP, ROLE_OWN_STEP, ROLE_OTHER, ROLE_LINKED_BY_XLA };

struct xspace_step {
    int64_t start_ns;
    int64_t end_ns;
};

typedef ARRAY(struct xspace_step) xspace_steps;

struct xspace_pieces {
    struct sorter sorter;
    int64_t size;
    int64_t start_ns;
    int64_t end_ns;
    bool has_events[MAX_PLANES];
    bool is_tpu[MAX_PLANES];
    xspace_steps steps[ROLE_OTHER];
};

/* Adds an entry to one of a plane's two tables of names. */
void xspace_add_name(struct buffer *out, unsigned table, int64_t id, struct text name);
void xspace_add_integer_stat(struct buffer *out, unsigned field, int64_t key, unsigned type,
                             int64_t value);
int xspace_lay_out(struct xspace_pieces *pieces, const struct trace_info *info,
                   struct outfile *file, struct event_consumer *consumer);

enum { MAX_GPU_STATS = 6 };

/* Fills in the stats by which XProf knows a launch, its work, or a device, and returns their count.
 * Their strings are kept in `room`. */
size_t xspace_gpu_stats(const struct trace_event *event, struct trace_arg stats[MAX_GPU_STATS],
                        struct buffer *room);
