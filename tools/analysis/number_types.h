/* Tensors' element types, and what devices can do with each. */
#pragma once

#include "base/util.h"

enum precision { PRECISION_OTHER, PRECISION_FLOAT32, PRECISION_FLOAT16, PRECISION_FLOAT8 };

struct number_type {
    int size; /* 0 if the type is not known */
    enum precision precision;
};

/* From an operator's "Input type" or a collective's "dtype". */
struct number_type number_type_named(struct text name);

/* As the maker gives them, for dense matrices. Each is 0 where it is not known. */
struct device_peak {
    double flops[PRECISION_FLOAT8 + 1]; /* a second; of float32, with TF32 if the device has that */
    double bytes;                       /* a second */
};

struct device_peak device_peak_named(struct text name);
