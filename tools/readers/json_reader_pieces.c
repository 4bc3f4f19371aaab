#include "readers/json_reader_pieces.h"

#include <signal.h>
#include <stdlib.h>

#include "base/parallel.h"

enum {
    BATCH_PER_TEXT = 2, /* room for events as short as 50 bytes */
    USUAL_COMPRESSION = 16,
    /* A wake-up costs the waker a system call, so a sleeper is left until this much is ready. */
    WAKING_PIECES = JSON_PIECES / 2,
};

static char *memory_of(const struct json_pieces *pieces, const struct json_piece *piece)
{
    return pieces->memory +
           (size_t)(piece - pieces->ring) * (1 + BATCH_PER_TEXT) * pieces->options.piece_size;
}

static void read_piece(struct json_pieces *pieces, struct json_piece *piece)
{
    size_t size = pieces->options.piece_size;
    char *memory = memory_of(pieces, piece);
    piece->text = json_input_next(&pieces->input, memory, size);
    piece->status = json_input_status(&pieces->input);
    piece->batch = (struct json_batch){memory + size, .capacity = BATCH_PER_TEXT * size};
}

/* These two are called with the lock, which they drop while they work. False if there is no work. */

static bool read_ahead(struct json_pieces *pieces)
{
    /* The pass still has the last piece that it took. */
    if (pieces->is_reading || pieces->has_ended ||
        pieces->read_count - pieces->taken_count >= JSON_PIECES - 1)
        return false;
    struct json_piece *piece = &pieces->ring[pieces->read_count % JSON_PIECES];
    pieces->is_reading = true;
    pthread_mutex_unlock(&pieces->lock);
    read_piece(pieces, piece);
    pthread_mutex_lock(&pieces->lock);
    piece->state = PIECE_READ;
    pieces->is_reading = false;
    pieces->has_ended = piece->text.length == 0;
    if (++pieces->read_count - pieces->taken_count >= WAKING_PIECES || pieces->has_ended) {
        pthread_cond_signal(&pieces->has_piece);
        pthread_cond_signal(&pieces->has_work);
    }
    return true;
}

/* The newest first. The pass parses those that it reaches before a worker does, which shares out the
 * work without either waiting for the other. */
static bool parse_ahead(struct json_pieces *pieces, struct json_entry *entry)
{
    for (size_t count = pieces->read_count; count > pieces->taken_count; count--) {
        struct json_piece *piece = &pieces->ring[(count - 1) % JSON_PIECES];
        if (piece->state != PIECE_READ)
            continue;
        piece->state = PIECE_BEING_PARSED;
        pthread_mutex_unlock(&pieces->lock);
        json_batch_fill(&piece->batch, piece->text, entry);
        pthread_mutex_lock(&pieces->lock);
        piece->state = PIECE_PARSED;
        pthread_cond_signal(&pieces->has_piece);
        return true;
    }
    return false;
}

static void *work(void *argument)
{
    struct json_worker *worker = argument;
    struct json_pieces *pieces = worker->pieces;
    pthread_mutex_lock(&pieces->lock);
    while (!pieces->is_stopping)
        if (!read_ahead(pieces) && !parse_ahead(pieces, &worker->entry))
            pthread_cond_wait(&pieces->has_work, &pieces->lock);
    pthread_mutex_unlock(&pieces->lock);
    return NULL;
}

/* A pipe has none: a worker that waits for its writer could not be stopped after an error. */
static size_t count_workers(const struct json_pieces *pieces, const struct event_consumer *consumer)
{
    const struct json_input *input = &pieces->input;
    int64_t expansion = input->is_gzip || input->pftrace ? USUAL_COMPRESSION : 1;
    if (input->size == 0 || input->size < pieces->options.min_parallel_size / expansion)
        return 0;
    size_t threads = consumer->max_threads > 0 ? consumer->max_threads : processor_count();
    return MIN(threads - 1, JSON_MAX_WORKERS);
}

/* If threads cannot be had it only takes longer. */
static void start_workers(struct json_pieces *pieces, size_t count,
                          const struct event_consumer *consumer)
{
    pieces->workers = calloc(count, sizeof *pieces->workers);
    if (!pieces->workers)
        return;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; pieces->worker_count < count; pieces->worker_count++) {
        struct json_worker *worker = &pieces->workers[pieces->worker_count];
        worker->pieces = pieces;
        json_entry_init(&worker->entry, consumer);
        if (pthread_create(&worker->thread, NULL, work, worker) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void json_pieces_open(struct json_pieces *pieces, int fd, const struct json_read_options *options,
                      const struct event_consumer *consumer)
{
    pieces->options = *options;
    pieces->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pieces->has_piece = pieces->has_work = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pieces->current = &pieces->ring[JSON_PIECES - 1];
    json_input_open(&pieces->input, fd);
    size_t workers = count_workers(pieces, consumer);
    pieces->memory =
        malloc((workers > 0 ? JSON_PIECES : 1) * (1 + BATCH_PER_TEXT) * options->piece_size);
    if (!pieces->memory)
        pieces->current->status.error = -ENOMEM;
    else if (workers > 0)
        start_workers(pieces, workers, consumer);
}

static bool can_take(const struct json_pieces *pieces)
{
    if (pieces->taken_count == pieces->read_count)
        return false;
    enum json_piece_state state = pieces->ring[pieces->taken_count % JSON_PIECES].state;
    return state == PIECE_PARSED || (state == PIECE_READ && !pieces->options.waits_for_workers);
}

static void take_piece(struct json_pieces *pieces)
{
    pthread_mutex_lock(&pieces->lock);
    while (!can_take(pieces)) {
        pthread_cond_signal(&pieces->has_work);
        if (pieces->taken_count < pieces->read_count || !read_ahead(pieces))
            pthread_cond_wait(&pieces->has_piece, &pieces->lock);
    }
    pieces->current = &pieces->ring[pieces->taken_count++ % JSON_PIECES];
    if (pieces->read_count - pieces->taken_count < JSON_PIECES - WAKING_PIECES + 1)
        pthread_cond_signal(&pieces->has_work);
    pthread_mutex_unlock(&pieces->lock);
}

size_t json_pieces_next(void *context, const char **bytes)
{
    struct json_pieces *pieces = context;
    const struct text *last = &pieces->current->text;
    if (!pieces->memory || (last->bytes && last->length == 0))
        return 0;
    if (pieces->worker_count > 0)
        take_piece(pieces);
    else
        read_piece(pieces, pieces->current = pieces->ring);
    *bytes = pieces->current->text.bytes;
    return pieces->current->text.length;
}

void json_pieces_close(struct json_pieces *pieces)
{
    pthread_mutex_lock(&pieces->lock);
    pieces->is_stopping = true;
    pthread_cond_broadcast(&pieces->has_work);
    pthread_mutex_unlock(&pieces->lock);
    for (size_t at = 0; at < pieces->worker_count; at++) {
        pthread_join(pieces->workers[at].thread, NULL);
        json_entry_free(&pieces->workers[at].entry);
    }
    free(pieces->workers);
    free(pieces->memory);
    json_input_close(&pieces->input);
}
