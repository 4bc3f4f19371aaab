/* This process's place in the shared page, which it finds by fork or through PARENT_VARIABLE. */
#pragma once

#include "children/shared_page.h"

#define PARENT_VARIABLE "SIDETRACE_PARENT"

struct membership {
    struct page_handle handle;
    uint64_t id;
    struct ancestry ancestry;
    struct process_slot *slot; /* NULL if all were taken */
};

/* Finds or makes the page, takes a slot, and sets the variable for the processes that this one
 * spawns. Only on one of the job's own threads. */
void membership_establish(void);
/* NULL without a page. The child of a fork takes its slot here. What it points to never changes. */
const struct membership *membership_get(void);
/* For a signal handler in the child of a fork that has a page. Only `slot` may not be used. */
const struct membership *membership_of_forked_child(void);
/* In the child of a fork. False if there is no page. */
bool membership_become_child(void);
