/* What a kernel's name says, and how it is shown. */
#pragma once

#include "base/buffer.h"

enum work_class { WORK_COMPUTE, WORK_COMMUNICATION, WORK_MEMORY, WORK_CLASSES };

const char *work_class_name(enum work_class work_class);
enum work_class kernel_class(struct text name);
/* Whether it is one of PyTorch's that a compiler would fuse with its neighbours. */
bool kernel_is_elementwise(struct text name);
/* Whether it has a word such as "all_reduce" or "AllGather". */
bool names_collective(struct text name);

/* Demangled, and without its return type, its parameters and most namespaces. */
void kernel_add_short_name(struct buffer *out, struct text name);
