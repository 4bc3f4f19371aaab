/* The estimates of torch.profiler's with_flops. PyTorch's own function is not called, since it
 * allocates for every operator and raises warnings in the job. */
#pragma once

#include "aten.h"

/* 0 or less if there is none. */
int64_t flops_estimate(struct text name, struct ivalues inputs);
