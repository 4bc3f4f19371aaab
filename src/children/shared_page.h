/* A page that a process shares with its children, on which it says when they should record.
 *
 * Children find it by fork or through SIDETRACE_PARENT. Each holds a lock on the byte of its slot,
 * which the kernel lets go when it dies. */
#pragma once

#include <limits.h>

#include "base/eventcount.h"
#include "base/own_fds.h"
#include "sidetrace.h"

#define SHARED_PAGE_VARIABLE "SIDETRACE_PARENT"
#define SHARED_PAGE_MAGIC "sidetrace board 1"
enum { SHARED_PAGE_SLOTS = 1024 };

/* The atomics are sequentially consistent, and the eventcounts work between processes. */
struct shared_page {
    char magic[24];
    int64_t pid;
    int64_t rank; /* from the environment, as the children's is */

    /* The parent's. A child copies the request and directory, and then checks that `capture`
     * stands.
     */
    _Atomic uint64_t capture; /* the serial number of the one to join, or 0 */
    _Atomic uint64_t activities;
    struct sidetrace_request request;
    char directory[PATH_MAX];
    struct eventcount posted;

    /* The children's. */
    struct process_slot {
        _Atomic uint64_t answered; /* the last capture that it has joined or declined */
        _Atomic uint64_t joined;   /* the one whose journal it is still writing, or 0 */
    } slots[SHARED_PAGE_SLOTS];
    _Atomic uint32_t slots_used;
    _Atomic uint32_t absent; /* children that should have joined this capture, and could not */
    struct eventcount replied;
};

struct shared_page_handle {
    struct shared_page *page; /* NULL if there is none */
    struct own_fd file;
};

/* False if it cannot be had. */
bool shared_page_create(struct shared_page_handle *handle, int64_t rank);
/* From the variable's value. */
bool shared_page_open(struct shared_page_handle *handle, const char *place);
void shared_page_close(struct shared_page_handle *handle);
/* The slot, or NULL if all are taken. */
struct process_slot *shared_page_take_slot(const struct shared_page_handle *handle);
/* Whether any of those slots is taken. It never waits. */
bool shared_page_slot_is_held(const struct shared_page_handle *handle, size_t first, size_t count);
