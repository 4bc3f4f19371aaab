#pragma once

#include "protocol/vitals.h"

/* This process's. It reads a file, so it is not for the job's own threads. */
struct vitals own_vitals(void);
