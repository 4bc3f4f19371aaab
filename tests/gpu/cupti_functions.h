/* The functions of CUPTI that sidetrace binds. Only recent releases have the last. */
#pragma once

#include "../../src/sources/cupti/functions.h"

#define FUNCTIONS(EACH) CUPTI_FUNCTIONS(EACH) EACH(cuptiActivityGetEnabledKinds)
