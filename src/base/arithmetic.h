/* Arithmetic on the numbers of a trace or of a dead process, which may be anything. */
#pragma once

#include <stdlib.h>

#include "base/util.h"

static inline int64_t saturating_add(int64_t left, int64_t right)
{
    int64_t sum;
    return __builtin_add_overflow(left, right, &sum) ? (right > 0 ? INT64_MAX : INT64_MIN) : sum;
}

static inline void add_to(int64_t *sum, int64_t more)
{
    *sum = saturating_add(*sum, more);
}

static inline int64_t saturating_subtract(int64_t left, int64_t right)
{
    int64_t rest;
    return __builtin_sub_overflow(left, right, &rest) ? (right < 0 ? INT64_MAX : INT64_MIN) : rest;
}

static inline int compare_integers(int64_t left, int64_t right)
{
    return (left > right) - (left < right);
}

/* 0 if there is no whole. */
static inline double share_of(int64_t part, int64_t whole)
{
    return whole > 0 ? (double)part / (double)whole : 0;
}

static inline int smallest_first(const void *left, const void *right)
{
    return compare_integers(*(const int64_t *)left, *(const int64_t *)right);
}

static inline void sort_integers(int64_t *values, size_t count)
{
    qsort(values, count, sizeof *values, smallest_first);
}

static inline int64_t midpoint(int64_t low, int64_t high)
{
    return low + saturating_subtract(high, low) / 2;
}
