/* A page that a process shares with its children, on which it says when they should record.
 *
 * Children find it by fork or through SIDETRACE_PARENT. Each holds a lock on the byte of its seat,
 * which the kernel lets go when it dies. */
#pragma once

#include <limits.h>

#include "base/eventcount.h"
#include "base/own_fds.h"
#include "sidetrace.h"

#define BOARD_VARIABLE "SIDETRACE_PARENT"
#define BOARD_MAGIC "sidetrace board 1"
enum { BOARD_SEATS = 1024 };

/* The atomics are sequentially consistent, and the bells work between processes. */
struct board {
    char magic[24];
    int64_t pid;
    int64_t rank; /* from the environment, as the children's is */

    /* The parent's. A child copies the request and folder, and then checks that `capture` stands.
     */
    _Atomic uint64_t capture; /* the serial number of the one to join, or 0 */
    _Atomic uint64_t activities;
    struct sidetrace_request request;
    char folder[PATH_MAX];
    struct bell posted;

    /* The children's. */
    struct seat {
        _Atomic uint64_t answered; /* the last capture that it has joined or declined */
        _Atomic uint64_t joined;   /* the one whose journal it is still writing, or 0 */
    } seats[BOARD_SEATS];
    _Atomic uint32_t seats_used;
    _Atomic uint32_t absent; /* children that should have joined this capture, and could not */
    struct bell replied;
};

struct board_handle {
    struct board *page; /* NULL if there is none */
    struct own_fd file;
};

/* False if it cannot be had. */
bool board_create(struct board_handle *handle, int64_t rank);
/* From the variable's value. */
bool board_open(struct board_handle *handle, const char *place);
void board_close(struct board_handle *handle);
/* The seat, or NULL if all are taken. */
struct seat *board_take_seat(const struct board_handle *handle);
/* Whether any of those seats is taken. It never waits. */
bool board_has_sitter(const struct board_handle *handle, size_t first, size_t count);
