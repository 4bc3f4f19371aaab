#include "readers/json_reader_pieces.h"

#include <signal.h>
#include <stdlib.h>

#include "base/parallel.h"

/* Longer than a read from the page cache, and shorter than sleeping and being woken. */
#define SPIN_NS (30 * MICROSECOND)

enum {
    BATCH_PER_TEXT = 2, /* room for events as short as 50 bytes */
    USUAL_COMPRESSION = 16,
    /* A wake-up costs the waker a system call, so a sleeper is left until there is this much to do.
     */
    WAKING_PIECES = JSON_PIECES_PER_THREAD / 2,
};

static void read_piece(struct json_thread *thread, struct json_piece *piece)
{
    struct json_pieces *pieces = thread->owner;
    size_t size = pieces->options.piece_size;
    char *memory = thread->memory + (size_t)(piece - thread->pieces) * (1 + BATCH_PER_TEXT) * size;
    piece->text = json_input_next(&pieces->input, memory, size);
    piece->status = json_input_status(&pieces->input);
    piece->batch = (struct json_batch){memory + size, .capacity = BATCH_PER_TEXT * size};
}

/* The next four are called with the lock, and drop it while they work. */

static void await_input(struct json_pieces *pieces)
{
    pthread_mutex_unlock(&pieces->lock);
    for (int64_t until_ns = monotonic_ns() + SPIN_NS;
         pieces->is_reading && monotonic_ns() < until_ns;)
        continue;
    pthread_mutex_lock(&pieces->lock);
}

/* Adds a piece to the queue and gives it, or NULL if it cannot yet. */
static struct json_piece *read_ahead(struct json_thread *thread)
{
    struct json_pieces *pieces = thread->owner;
    if (pieces->is_reading && !pieces->is_packed)
        await_input(pieces);
    struct json_piece *piece = thread->pieces;
    while (piece < thread->pieces + JSON_PIECES_PER_THREAD && piece->state != PIECE_FREE)
        piece++;
    if (pieces->is_reading || pieces->has_ended || piece == thread->pieces + JSON_PIECES_PER_THREAD)
        return NULL;
    pieces->is_reading = true;
    pthread_mutex_unlock(&pieces->lock);
    read_piece(thread, piece);
    pthread_mutex_lock(&pieces->lock);
    pieces->is_reading = false;
    pieces->has_ended = piece->text.length == 0;
    piece->state = PIECE_READ;
    piece->next = NULL;
    *(pieces->first ? &pieces->last->next : &pieces->first) = piece;
    pieces->last = piece;
    if (++pieces->queued >= WAKING_PIECES || !pieces->is_packed || pieces->has_ended) {
        pthread_cond_signal(&pieces->has_piece);
        pthread_cond_signal(&pieces->has_work);
    }
    return piece;
}

static void parse_ahead(struct json_thread *thread, struct json_piece *piece)
{
    struct json_pieces *pieces = thread->owner;
    piece->state = PIECE_BEING_PARSED;
    pthread_mutex_unlock(&pieces->lock);
    struct json_batch batch = piece->batch; /* a copy, since other threads use its cache line */
    json_batch_fill(&batch, piece->text, thread->entry);
    pthread_mutex_lock(&pieces->lock);
    piece->batch = batch;
    piece->state = PIECE_PARSED;
    pthread_cond_signal(&pieces->has_piece);
}

/* Plain text is parsed by the thread that read it. Inflating cannot be shared, so it comes first,
 * and the pass parses whatever it reaches before a worker does. False if there is nothing to do. */
static bool work_ahead(struct json_thread *thread)
{
    struct json_pieces *pieces = thread->owner;
    struct json_piece *chosen = read_ahead(thread);
    if (chosen && pieces->is_packed)
        return true;
    for (struct json_piece *piece = pieces->first; piece; piece = piece->next)
        chosen = piece->state == PIECE_READ ? piece : chosen;
    if (chosen)
        parse_ahead(thread, chosen);
    return chosen != NULL;
}

static void *run_worker(void *argument)
{
    struct json_thread *thread = argument;
    struct json_pieces *pieces = thread->owner;
    pthread_mutex_lock(&pieces->lock);
    while (!pieces->is_stopping)
        if (!work_ahead(thread) && !pieces->is_stopping)
            pthread_cond_wait(&pieces->has_work, &pieces->lock);
    pthread_mutex_unlock(&pieces->lock);
    return NULL;
}

/* A pipe gets no worker: one that waits for the writer could not be stopped after an error. */
static size_t count_threads(const struct json_pieces *pieces, const struct event_consumer *consumer)
{
    int64_t size = pieces->input.size;
    if (size == 0 ||
        size < pieces->options.min_parallel_size / (pieces->is_packed ? USUAL_COMPRESSION : 1))
        return 1;
    size_t threads = consumer->max_threads > 0 ? consumer->max_threads : processor_count();
    return MIN(threads, JSON_MAX_THREADS);
}

static bool prepare_thread(struct json_pieces *pieces, struct json_thread *thread, bool is_alone,
                           const struct event_consumer *consumer)
{
    size_t size = pieces->options.piece_size;
    thread->owner = pieces;
    thread->memory = malloc(is_alone ? size : size * (1 + BATCH_PER_TEXT) * JSON_PIECES_PER_THREAD);
    if (!is_alone && (thread->entry = calloc(1, sizeof *thread->entry)))
        json_entry_init(thread->entry, consumer);
    return thread->memory && (is_alone || thread->entry);
}

/* If threads cannot be had it only takes longer. */
static void start_workers(struct json_pieces *pieces, size_t count,
                          const struct event_consumer *consumer)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; pieces->thread_count < count; pieces->thread_count++) {
        struct json_thread *thread = &pieces->threads[pieces->thread_count];
        if (!prepare_thread(pieces, thread, false, consumer) ||
            pthread_create(&thread->id, NULL, run_worker, thread) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void json_pieces_open(struct json_pieces *pieces, int fd, const struct json_read_options *options,
                      const struct event_consumer *consumer)
{
    pieces->options = *options;
    pieces->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pieces->has_piece = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pieces->has_work = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pieces->current = pieces->threads->pieces;
    json_input_open(&pieces->input, fd);
    pieces->is_packed = pieces->input.is_gzip || pieces->input.pftrace;
    size_t count = count_threads(pieces, consumer);
    if (!prepare_thread(pieces, pieces->threads, count == 1, consumer)) {
        pieces->current->status.error = -ENOMEM;
        return;
    }
    pieces->thread_count = 1;
    if (count > 1)
        start_workers(pieces, count, consumer);
}

static bool can_take(const struct json_pieces *pieces)
{
    return pieces->first &&
           (pieces->first->state == PIECE_PARSED ||
            (pieces->first->state == PIECE_READ && !pieces->options.parses_all_ahead));
}

static void take_piece(struct json_pieces *pieces)
{
    struct json_thread *own = pieces->threads;
    pthread_mutex_lock(&pieces->lock);
    pieces->current->state = PIECE_FREE;
    if (pieces->queued <= WAKING_PIECES)
        pthread_cond_signal(&pieces->has_work);
    while (!can_take(pieces)) {
        bool has_worked = pieces->first ? work_ahead(own) : !pieces->is_packed && read_ahead(own);
        if (!has_worked && !can_take(pieces))
            pthread_cond_wait(&pieces->has_piece, &pieces->lock);
    }
    pieces->current = pieces->first;
    pieces->first = pieces->first->next;
    pieces->queued--;
    pthread_mutex_unlock(&pieces->lock);
}

size_t json_pieces_next(void *context, const char **bytes)
{
    struct json_pieces *pieces = context;
    const struct text *last = &pieces->current->text;
    if (pieces->thread_count == 0 || (pieces->has_begun && last->length == 0))
        return 0;
    if (pieces->thread_count > 1)
        take_piece(pieces);
    else
        read_piece(pieces->threads, pieces->current);
    pieces->has_begun = true;
    *bytes = pieces->current->text.bytes;
    return pieces->current->text.length;
}

void json_pieces_close(struct json_pieces *pieces)
{
    pthread_mutex_lock(&pieces->lock);
    pieces->is_stopping = true;
    pthread_cond_broadcast(&pieces->has_work);
    pthread_mutex_unlock(&pieces->lock);
    for (size_t at = 1; at < pieces->thread_count; at++)
        pthread_join(pieces->threads[at].id, NULL);
    for (struct json_thread *thread = pieces->threads; thread < pieces->threads + JSON_MAX_THREADS;
         thread++) {
        if (thread->entry)
            json_entry_free(thread->entry);
        free(thread->entry);
        free(thread->memory);
    }
    json_input_close(&pieces->input);
}
