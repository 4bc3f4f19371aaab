/* The table of `sidetrace top`, as text. */
#pragma once

#include "cli/top_ranks.h"
#include "cli/top_screen.h"

/* Lines that fit that size, either part of which may be SIZE_MAX. They hold no control codes. */
void top_table_add_text(struct buffer *out, const struct watched_job *job, struct screen_size size);
