/* Answers scrapers over HTTP, on one thread that waits for no single one of them. */
#pragma once

#include "base/buffer.h"

/* Calls `add_metrics` for each scrape. Returns once the listener has been shut down. */
void metrics_serve(int listener, void (*add_metrics)(struct buffer *out));
