/* The numbers of system calls that are newer than the oldest supported headers. A program that is
 * built with those may still run on a kernel that has the calls. */
#pragma once

#include <sys/syscall.h>

#if defined(__x86_64__) || defined(__aarch64__)
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#endif
