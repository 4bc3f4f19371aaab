/* Hands a file's text to the pass, piece by piece. For a large file, worker threads read or inflate
 * the next few pieces meanwhile, and parse as many of them as they have time for. */
#pragma once

#include <pthread.h>

#include "readers/json_reader.h"
#include "readers/json_reader_batch.h"
#include "readers/json_reader_input.h"

/* With more workers, the pass could not take their events as fast as they parse them. */
enum { JSON_PIECES = 8, JSON_MAX_WORKERS = 3 };

enum json_piece_state { PIECE_READ, PIECE_BEING_PARSED, PIECE_PARSED };

struct json_piece {
    struct text text;
    struct json_input_status status; /* as of its end */
    struct json_batch batch;
    enum json_piece_state state;
};

struct json_worker {
    pthread_t thread;
    struct json_pieces *pieces;
    struct json_entry entry;
};

struct json_pieces {
    struct json_piece *current; /* the pass's, until it asks for the next */
    struct json_read_options options;
    char *memory; /* for each piece, its text and then its batch */
    struct json_worker *workers;
    size_t worker_count;

    /* Guards what follows, up to the input, and each piece's state. No other is taken under it. */
    pthread_mutex_t lock;
    pthread_cond_t has_piece; /* for the pass */
    pthread_cond_t has_work;
    size_t read_count;
    size_t taken_count;
    bool is_reading; /* whoever set it has the input, and the piece at `read_count` */
    bool has_ended;
    bool is_stopping;

    struct json_piece ring[JSON_PIECES];
    struct json_input input;
};

/* `pieces` must be zeroed. Without memory, the current piece's status has the error. */
void json_pieces_open(struct json_pieces *pieces, int fd, const struct json_read_options *options,
                      const struct event_consumer *consumer);
/* A json_refill. */
size_t json_pieces_next(void *context, const char **bytes);
/* The current piece's status lasts, but not its text. */
void json_pieces_close(struct json_pieces *pieces);
