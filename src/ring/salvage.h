/* Checks names and records of a dead process's ring against what later code takes on trust. */
#pragma once

#include <sys/types.h>

#include "ring/ring.h"

enum { MAX_PID = 1 << 22 };

struct salvage {
    int fd;
    int64_t size;      /* of the pool in the file */
    struct ring *ring; /* the new one */
    struct clock_pair now;
    uint64_t oldest_ticks; /* of the threads' records so far */
    bool is_damaged;
    uint16_t *name_lines; /* for each name: 0 until it is checked */
    sidetrace_name empty_name;
};

/* 0 or -ENOMEM. Free it either way. The new ring must have its names. */
int salvage_init(struct salvage *salvage, struct ring *ring, int fd, int64_t size);
void salvage_free(struct salvage *salvage);

/* What the file lacks is read as zeros. */
void salvage_read(int fd, void *to, size_t size, off_t offset);

static inline bool salvage_expect(struct salvage *salvage, bool is_sound)
{
    salvage->is_damaged |= !is_sound;
    return is_sound;
}

/* To load any other value as a bool is undefined. */
static inline bool is_bool(const void *place)
{
    return *(const unsigned char *)place <= 1;
}

/* The name that is shown in place of a damaged one. */
sidetrace_name salvage_placeholder(struct salvage *salvage);
/* The same name if it is sound or 0, and otherwise the placeholder. */
sidetrace_name salvage_name(struct salvage *salvage, uint64_t name);

/* Whether it may be the head of a record that lies wholly before `end`. */
bool salvage_is_head(const struct salvage *salvage, const struct slot *head,
                     const struct slot *end);
/* Whether what follows such a head has the form that its kind needs. */
bool salvage_has_body(struct salvage *salvage, const struct slot *head);
/* For a record that has passed both. */
void salvage_record_names(struct salvage *salvage, struct slot *head);
