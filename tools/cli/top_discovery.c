#include "cli/top_discovery.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "client/connect_hosts.h"

/* Each look connects to every rank, so a large job gets fewer. */
enum { INTERVAL_MS = 2000, MS_FOR_EACH_RANK = 20 };

/* The thread's own, once it runs. */
static struct {
    const struct target_options *options;
    struct token_source token;
    char job[JOB_NAME_SIZE];
    int64_t parent;
    size_t rank_count;
} wanted;

static int ready_fd;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these two; nothing nests */
static process_list newest;
static bool has_newest;

static void follow(const struct found_process *member)
{
    COPY_STRING(wanted.job, member->status.job);
    wanted.parent = member->parent;
}

static bool is_followed(const struct found_process *process)
{
    return wanted.job[0] && process->error.code == 0 ? strcmp(process->status.job, wanted.job) == 0
                                                     : process->parent == wanted.parent;
}

/* Keeps the job that is followed. Once that has gone, the only job takes its place. */
static void keep_one_job(process_list *found)
{
    const struct found_process *member = NULL;
    bool has_several = false;
    for (size_t at = 0; at < found->count; at++) {
        const struct found_process *process = &found->items[at];
        has_several |= process->job != found->items->job;
        if (is_followed(process) && (!member || member->error.code != 0))
            member = process;
    }
    if (!member && !has_several && found->count > 0)
        follow(member = found->items);
    size_t job = member ? member->job : SIZE_MAX;
    size_t kept = 0;
    for (size_t at = 0; at < found->count; at++) {
        if (found->items[at].job == job)
            found->items[kept++] = found->items[at];
        else
            client_close(&found->items[at].stream);
    }
    found->count = kept;
}

static int look(process_list *found)
{
    const struct target_options *options = wanted.options;
    if (options->hosts.count > 0)
        return connect_hosts(&options->hosts, &wanted.token, &options->ranks, found);
    int err = discover(found, &(struct error){0});
    if (err != 0 || !narrow_to_ranks(found, options)) {
        process_list_free(found);
        return err;
    }
    keep_one_job(found);
    if (found->count == 0)
        return 0;
    bool is_one_rank = found->items->status.process.pid == options->pid ||
                       (options->pid != 0 && found->items->inner_pid == options->pid);
    return choose_ranks(found, &options->ranks, !is_one_rank);
}

static void *keep_looking(void *unused)
{
    (void)unused;
    for (;;) {
        poll(NULL, 0, INTERVAL_MS + MS_FOR_EACH_RANK * (int)wanted.rank_count);
        process_list found = {0};
        if (look(&found) != 0) {
            process_list_free(&found);
            continue;
        }
        wanted.rank_count = found.count;
        pthread_mutex_lock(&lock);
        process_list_free(&newest);
        newest = found;
        has_newest = true;
        pthread_mutex_unlock(&lock);
        eventfd_write(ready_fd, 1);
    }
    return NULL;
}

int rediscovery_start(const struct target_options *options, const struct found_process *member,
                      size_t rank_count)
{
    wanted.options = options;
    wanted.rank_count = rank_count;
    follow(member);
    if (options->hosts.count > 0) /* the first look has shown that this works */
        token_source_init(&wanted.token, options->token_file, &(struct error){0});
    ready_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (ready_fd < 0)
        return -errno;
    pthread_t thread;
    int err = pthread_create(&thread, NULL, keep_looking, NULL);
    if (err != 0)
        return -err;
    pthread_detach(thread); /* quitting does not wait for a host that is silent */
    return ready_fd;
}

bool rediscovery_take(process_list *found)
{
    eventfd_read(ready_fd, &(eventfd_t){0});
    pthread_mutex_lock(&lock);
    bool is_new = has_newest;
    *found = newest;
    newest = (process_list){0};
    has_newest = false;
    pthread_mutex_unlock(&lock);
    return is_new;
}
