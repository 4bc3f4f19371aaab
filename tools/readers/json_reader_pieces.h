/* Hands a file's text to the pass, piece by piece. For a large file, worker threads read or inflate
 * the next few pieces meanwhile, and parse as many of them as they have time for. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "readers/json_reader_batch.h"
#include "readers/json_reader_input.h"

/* How the work is divided. Tests change it, so that small files take the paths of large ones. */
struct json_read_options {
    size_t piece_size;         /* of text, and a multiple of 8 */
    int64_t min_parallel_size; /* less text is read on one thread */
    bool parses_all_ahead;     /* also the pieces that the pass is ready for */
};

/* With more threads, the pass could not take events as fast as they parse them. */
enum { JSON_MAX_THREADS = 4, JSON_PIECES_PER_THREAD = 8 };

enum json_piece_state { PIECE_FREE, PIECE_READ, PIECE_BEING_PARSED, PIECE_PARSED };

struct json_piece {
    struct text text;
    struct json_input_status status; /* as of its end */
    struct json_batch batch;
    enum json_piece_state state;
    struct json_piece *next; /* in the queue */
};

/* Each reads only into its own pieces, which its processor's cache still holds. */
struct json_thread {
    pthread_t id;
    struct json_pieces *owner;
    char *memory; /* for each piece, its text and then its batch */
    struct json_piece pieces[JSON_PIECES_PER_THREAD];
    struct json_entry *entry; /* scratch; NULL without workers */
};

struct json_pieces {
    struct json_piece *current; /* the pass's, until it asks for the next */
    struct json_read_options options;
    bool has_begun;
    bool is_packed;                               /* so reading is slower than parsing */
    struct json_thread threads[JSON_MAX_THREADS]; /* the first is the pass's */
    size_t thread_count;

    /* Guards what follows, and each piece's state and link. No other lock is taken under it. */
    pthread_mutex_t lock;
    pthread_cond_t has_piece; /* for the pass */
    pthread_cond_t has_work;
    struct json_piece *first; /* the queue of pieces that are read and not yet taken */
    struct json_piece *last;
    size_t queued;
    bool has_ended;
    bool is_stopping;
    /* Whoever set it has the input. await_input polls it without the lock, only as a hint. */
    _Atomic bool is_reading;
    struct json_input input;
};

/* `pieces` must be zeroed. Without memory, the current piece's status has the error. */
void json_pieces_open(struct json_pieces *pieces, int fd, const struct json_read_options *options,
                      const struct event_consumer *consumer);
/* A json_refill. */
size_t json_pieces_next(void *context, const char **bytes);
/* The current piece's status lasts, but not its text. */
void json_pieces_close(struct json_pieces *pieces);
