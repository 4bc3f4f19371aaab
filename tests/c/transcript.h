/* All that reading a JSON trace gives, as bytes that two ways of reading it can be compared by. */
#pragma once

#include "base/buffer.h"
#include "readers/json_reader_pieces.h"

/* `wishes` gives the threads, the arguments and whether flows count. It stops the reading at event
 * number `stop_at`, unless that is 0. */
struct buffer transcript_of(int fd, struct json_read_options options, struct event_consumer wishes,
                            size_t stop_at);
