/* Decodes one plane of an XSpace: its tables of names, its lines and their events. */
#pragma once

#include "base/map.h"
#include "base/proto_reader.h"
#include "model/trace.h"
#include "xspace/schema.h"

/* Any more are left out. A few places stay free, for what a reader adds. */
enum { XSPACE_MAX_STATS = 120, XSPACE_MAX_ARGS = XSPACE_MAX_STATS + 8 };

struct xspace_args {
    struct trace_arg items[XSPACE_MAX_ARGS];
    size_t count;
};

struct xspace_metadata {
    struct text message; /* a copy, which has the two texts */
    struct text name;
    struct text title;
};

struct xspace_table {
    ARRAY(struct xspace_metadata) entries;
    struct map positions; /* from an id to a position plus one */
};

struct xspace_plane {
    struct proto_file *file;
    struct proto_range range;
    char name[128];
    bool has_lines;
    /* Set by xspace_plane_load. */
    struct xspace_table events;
    struct xspace_table stats;
    struct map programs; /* from the id in a module's name, "NAME(ID)", to a position plus one */
};

struct xspace_line {
    struct proto_range rest;
    int64_t id;
    bool has_display_id;
    int64_t time_ns;
    char name[256];
};

/* It lasts until the file is read again. */
struct xspace_event {
    struct text message;
    const struct xspace_metadata *metadata;
    bool has_time;    /* else it only counts occurrences */
    int64_t start_ns; /* from the start of the profile */
    int64_t duration_ns;
    uint16_t start_ps; /* after start_ns */
};

/* Each `next` takes one off the range, and is false when none is left. */
bool xspace_next_plane(struct proto_file *file, struct proto_range *rest,
                       struct xspace_plane *plane);
bool xspace_next_line(const struct xspace_plane *plane, struct proto_range *rest,
                      struct xspace_line *line);
/* It passes over those that are damaged, and notes that. */
bool xspace_next_event(const struct xspace_plane *plane, struct xspace_line *line,
                       struct xspace_event *event);

/* Errors are the file's. */
void xspace_plane_load(struct xspace_plane *plane);
void xspace_plane_free(struct xspace_plane *plane);

/* False for one of bytes, or without a name. A string lies in the message or in the plane. */
bool xspace_stat(const struct xspace_plane *plane, struct text message, struct trace_arg *stat);
/* Its own stats, and then those that all events of its name have. */
void xspace_event_args(const struct xspace_plane *plane, const struct xspace_event *event,
                       struct xspace_args *args);
/* Empty if the plane does not name it. */
struct text xspace_module_name(const struct xspace_plane *plane, int64_t program_id);
