/* The names of activities, which are also the categories in a trace. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* "other" for a bit that has no name. */
const char *activity_name(unsigned bit);
int activities_parse(struct text list, uint64_t *activities, struct error *error);
/* A comma-separated list, with whole groups under the group's name. */
void activities_format(uint64_t activities, char *list, size_t size);

#define ACTIVITIES_LIST_SIZE 256
