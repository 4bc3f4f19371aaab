/* The arithmetic and the memory traffic that an operator needs, from the shapes of its inputs. */
#pragma once

#include "analysis/number_types.h"
#include "model/trace.h"

#define SHAPES_KEY "Input Dims"
#define TYPES_KEY "Input type"
#define VALUES_KEY "Concrete Inputs"

/* Zero where it is not known. */
struct demand {
    int64_t flops;
    int64_t bytes; /* if each input is read once, and each output written once */
    enum precision precision;
};

/* Whether it is a matrix product, a convolution or attention. */
bool operator_has_demand(struct text name);
struct demand demand_of_operator(const struct trace_event *event);
/* The bytes of its first input, or 0. */
int64_t first_input_bytes(const struct trace_event *event);
