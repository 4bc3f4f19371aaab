#include "capture/sources.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/hooks.h"
#include "runtime/thread.h"

#define DEFAULT_PREPARE_TIMEOUT_NS (30 * SECOND)
#define DEFAULT_CALL_TIMEOUT_NS (5 * SECOND)
#define LONGEST_TIMEOUT_NS (3600 * SECOND)

static struct source sources[SIDETRACE_MAX_SOURCES];
static unsigned count;

unsigned sources_count(void)
{
    return count;
}

struct source *source_at(unsigned index)
{
    return &sources[index];
}

const char *source_call_name(enum source_call call)
{
    static const char *const names[] = {"none", "prepare", "start",  "toggle",
                                        "stop", "flush",   "release"};
    return names[call];
}

static int64_t timeout_or(int64_t given_ns, int64_t default_ns)
{
    return given_ns > 0 ? MIN(given_ns, LONGEST_TIMEOUT_NS) : default_ns;
}

int sources_add(const struct sidetrace_source *table, struct eventcount *returned)
{
    struct sidetrace_source whole;
    if (!table || table->size < offsetof(struct sidetrace_source, context))
        return -EINVAL;
    if (table->version != SIDETRACE_SOURCE_VERSION ||
        !copy_sized(&whole, sizeof whole, table, table->size))
        return -EPROTO;
    if (!whole.name || !whole.name[0] || strlen(whole.name) >= sizeof sources->name ||
        !(whole.activities & SIDETRACE_ALL))
        return -EINVAL;
    for (unsigned at = 0; at < count; at++)
        if (strcmp(sources[at].name, whole.name) == 0)
            return -EEXIST;
    if (count == COUNT_OF(sources))
        return -ENOSPC;
    struct source *source = &sources[count];
    COPY_STRING(source->name, whole.name);
    source->table = whole;
    source->table.name = source->name;
    source->table.prepare_timeout_ns =
        timeout_or(whole.prepare_timeout_ns, DEFAULT_PREPARE_TIMEOUT_NS);
    source->table.call_timeout_ns = timeout_or(whole.call_timeout_ns, DEFAULT_CALL_TIMEOUT_NS);
    source->returned = returned;
    return (int)count++;
}

static sidetrace_source_function *function_for(const struct source *source, enum source_call call)
{
    const struct sidetrace_source *table = &source->table;
    sidetrace_source_function *const functions[] = {NULL,          table->prepare, table->start,
                                                    table->toggle, table->stop,    table->flush,
                                                    table->release};
    return functions[call];
}

static void end_call(struct source *source, int result)
{
    source->argument.reason[sizeof source->argument.reason - 1] = '\0';
    source->argument.message[sizeof source->argument.message - 1] = '\0';
    source->result = result;
    atomic_store(&source->has_returned, true);
    eventcount_notify(source->returned);
}

static void *run_worker(void *argument)
{
    struct source *source = argument;
    thread_become_background("sidetrace-src");
    for (enum source_call furthest = CALL_NONE;;) {
        uint32_t seen = eventcount_read(&source->called);
        enum source_call call = atomic_exchange(&source->call, CALL_NONE);
        if (call == CALL_NONE) {
            eventcount_wait(&source->called, seen, NEVER);
            continue;
        }
        int result = function_for(source, call)(source->table.context, &source->argument);
        /* Exit handlers run in reverse, and ours must precede those of what the source has just
         * loaded. */
        if (result == 0 && call <= CALL_START && call > furthest) {
            hooks_run_first_at_exit();
            furthest = call;
        }
        end_call(source, result);
    }
    return NULL;
}

int source_start_thread(struct source *source)
{
    return thread_start(run_worker, source);
}

void source_begin_call(struct source *source, enum source_call call, uint64_t activities,
                       sidetrace_sink *sink, const struct sidetrace_request *request)
{
    source->argument =
        (struct sidetrace_source_call){.size = sizeof source->argument,
                                       .activities = activities & source->table.activities,
                                       .sink = sink,
                                       .request = request};
    /* Without its thread even a NULL prepare fails, so that no later call can fail to be made. */
    int err = source->has_thread ? 0 : -EAGAIN;
    if (err) {
        COPY_STRING(source->argument.reason, "resources");
        snprintf(source->argument.message, sizeof source->argument.message,
                 "Its thread could not be started: %s.", strerror(-err));
    }
    if (err || !function_for(source, call)) {
        end_call(source, err);
        return;
    }
    atomic_store(&source->call, call);
    eventcount_notify(&source->called);
}

bool source_collect(struct source *source)
{
    return atomic_exchange(&source->has_returned, false);
}

void sources_forget_parent(void)
{
    for (struct source *source = sources; source < sources + count; source++) {
        source->holder = NULL;
        source->runs_since_fork |= source->is_started;
        source->is_started = false;
        source->is_hung = source->has_thread = false;
        atomic_store(&source->call, CALL_NONE);
        atomic_store(&source->has_returned, false);
    }
}
