/* The parent's side: a capture's drain has the children record too, and takes in their journals. */
#pragma once

#include "children/shared_page.h"
#include "journal/writer.h"

/* A zeroed one has not told them anything. */
struct children {
    uint64_t serial;
    char directory[PATH_MAX];
};

/* This process's board. It is made before any drain uses it, and again in the child of a fork. */
extern struct shared_page_handle own_shared_page;

/* Whether this process records for a parent, and shows no sign of being a rank. */
bool process_is_a_worker(void);

bool children_exist(void);
/* The first call waits a moment for them to begin. */
void children_record(struct children *children, const struct sidetrace_request *request,
                     uint64_t activities, const char *journal);
void children_stop(const struct children *children);
/* Appends their journals, unless `writer` is NULL, and removes them. Names the result, unless no
 * child took part. */
void children_collect(const struct children *children, struct journal_writer *writer,
                      struct sidetrace_source_report *result);
