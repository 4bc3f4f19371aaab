/* Turns signals into flags, so that a command can finish or remove the file that it is writing. */
#pragma once

#include "base/util.h"

void interrupts_catch(void);
/* Each Ctrl-C adds 1; SIGTERM and SIGHUP add 2. */
int interrupts_count(void);
