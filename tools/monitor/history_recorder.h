/* The consumer that writes `sidetrace run --history`. */
#pragma once

#include "base/error.h"
#include "monitor/consumer.h"

/* Makes the directory. NULL if that cannot be made or written to. There is one such consumer. */
struct step_consumer *history_as_consumer(const char *directory, struct error *error);
