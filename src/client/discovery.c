#include "client/discovery.h"

#include <dirent.h>
#include <stdlib.h>

#include "protocol/restore.h"

static int connect_all(process_list *found, const char *directory, struct error *error)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return error_system(error, -errno, "cannot read %s", directory);
    int err = 0;
    for (const struct dirent *entry; err == 0 && (entry = readdir(listing));) {
        int pid = socket_name_pid(entry->d_name);
        int fd = pid != 0 ? socket_connect(directory, entry->d_name) : -ENOENT;
        if (fd == -ENOENT || fd == -ECONNREFUSED || fd == -EACCES)
            continue;
        struct found_process *process = ARRAY_PUSH(found);
        if (!process) {
            err = error_system(error, -ENOMEM, "cannot list the jobs");
            continue;
        }
        process->stream.fd = fd;
        process->status.process.pid = process->inner_pid = pid;
        COPY_STRING(process->socket, entry->d_name);
        process->status.process.rank = process->status.step = SIDETRACE_UNSET;
        if (fd < 0)
            error_system(&process->error, fd, "cannot connect");
        else
            client_send(&process->stream, &(struct command){.operation = OP_STATUS},
                        &process->error);
    }
    closedir(listing);
    return err;
}

static void collect_answers(process_list *found)
{
    int64_t deadline_ns = monotonic_ns() + ANSWER_TIMEOUT_NS;
    size_t alive = 0;
    for (size_t at = 0; at < found->count; at++) {
        struct found_process *process = &found->items[at];
        struct answer answer;
        if (process->error.code == 0 &&
            client_receive(&process->stream, &answer, deadline_ns, &process->error) == 0) {
            if (answer.type == ANSWER_STATUS)
                process->status = answer.status;
            else
                error_set(&process->error, -EPROTO, "%.700s", answer.message);
        }
        int pid = process->stream.fd >= 0 ? socket_peer_pid(process->stream.fd) : 0;
        process->is_visible = pid > 0;
        if (process->is_visible) {
            process->status.process.pid = pid;
            process->parent = parent_of(pid);
        }
        if (process->error.code == -EPIPE)
            client_close(&process->stream);
        else
            found->items[alive++] = *process;
    }
    found->count = alive;
}

static struct found_process *nearest_ancestor(const process_list *found,
                                              const struct found_process *process)
{
    int64_t pid = process->parent;
    for (int generation = 0; pid > 0 && generation < 64; generation++, pid = parent_of(pid))
        for (size_t at = 0; at < found->count; at++)
            if (found->items[at].status.process.pid == pid && found->items[at].is_visible)
                return &found->items[at];
    return NULL;
}

static bool trains(const struct found_process *process)
{
    return process->status.step >= 0 || process->status.process.rank_origin == RANK_FROM_PROGRAM;
}

/* A process of 0.1.0 does not say what it is, so its facts are gathered from outside. */
static enum process_role infer_role(const struct found_process *process,
                                    const struct found_process *ancestor)
{
    const struct process_identity *own = &process->status.process;
    const struct process_identity *above = &ancestor->status.process;
    bool has_own_rank = own->rank_origin != RANK_NONE && above->rank_origin != RANK_FROM_PROGRAM &&
                        (above->rank_origin == RANK_NONE || own->rank != above->rank);
    return role_of((struct role_facts){
        .trains = trains(process), .has_own_rank = has_own_rank, .has_parent = true});
}

/* A launcher may not know that it is one. */
static void find_launchers(process_list *found)
{
    for (struct found_process *process = found->items; process < found->items + found->count;
         process++) {
        struct job_status *status = &process->status;
        struct found_process *ancestor = nearest_ancestor(found, process);
        if (!ancestor || strcmp(ancestor->status.job, status->job) != 0 ||
            (!status->job[0] && !trains(process)))
            continue;
        if (!status->has_role)
            status->role = infer_role(process, ancestor);
        if (status->role == PROCESS_RANK && !trains(ancestor)) {
            ancestor->status.role = PROCESS_BYSTANDER;
            process->launcher = ancestor->status.process.pid;
        }
    }
}

/* Every Python process under `sidetrace run` listens; any other has asked to be reached. Until a
 * job has a rank, its topmost processes are listed. The list is in the order of jobs. */
static void mark_auxiliaries(process_list *found)
{
    for (size_t first = 0, end = 0; first < found->count; first = end) {
        bool has_rank = false;
        bool has_bystander = false;
        for (; end < found->count && found->items[end].job == found->items[first].job; end++) {
            has_rank |= found->items[end].status.role == PROCESS_RANK;
            has_bystander |= found->items[end].status.role == PROCESS_BYSTANDER;
        }
        enum process_role listed = has_rank        ? PROCESS_RANK
                                   : has_bystander ? PROCESS_BYSTANDER
                                                   : PROCESS_WORKER;
        for (struct found_process *process = found->items + first; process < found->items + end;
             process++)
            process->is_auxiliary =
                process->status.role != listed &&
                (process->status.job[0] || process->status.role == PROCESS_BYSTANDER);
    }
}

static bool are_one_job(const struct found_process *left, const struct found_process *right)
{
    const struct process_identity *one = &left->status.process;
    const struct process_identity *other = &right->status.process;
    if (left->status.job[0] && strcmp(left->status.job, right->status.job) == 0)
        return true;
    if (left->launcher == other->pid || right->launcher == one->pid)
        return true;
    /* One that is stopped can say nothing, and is taken to belong with its siblings. */
    if (left->error.code != 0 || right->error.code != 0)
        return left->parent == right->parent &&
               MAX(one->facts.world_size, other->facts.world_size) > 1;
    /* Ranks that started their own servers, or that each had a `sidetrace run` of their own. */
    return left->parent == right->parent && one->facts.world_size == other->facts.world_size &&
           one->rank != other->rank;
}

static int by_job_and_rank(const void *left, const void *right)
{
    const struct found_process *one = left;
    const struct found_process *other = right;
    if (one->job != other->job)
        return one->job < other->job ? -1 : 1;
    if (one->status.process.rank != other->status.process.rank)
        return one->status.process.rank < other->status.process.rank ? -1 : 1;
    return one->status.process.pid < other->status.process.pid ? -1 : 1;
}

static void group_into_jobs(process_list *found)
{
    for (size_t at = 0; at < found->count; at++)
        found->items[at].job = (size_t)found->items[at].status.process.pid * found->count + at;
    for (struct found_process *process = found->items; process < found->items + found->count;
         process++) {
        for (const struct found_process *other = found->items; other < process; other++) {
            if (other->job == process->job || !are_one_job(other, process))
                continue;
            size_t kept = MIN(other->job, process->job);
            size_t merged = MAX(other->job, process->job);
            for (size_t at = 0; at < found->count; at++)
                found->items[at].job = found->items[at].job == merged ? kept : found->items[at].job;
        }
    }
    qsort(found->items, found->count, sizeof *found->items, by_job_and_rank);
}

static int list_processes(const char *directory, process_list *found, struct error *error)
{
    int err = connect_all(found, directory, error);
    if (err != 0 || found->count == 0)
        return err;
    collect_answers(found);
    find_launchers(found);
    group_into_jobs(found);
    mark_auxiliaries(found);
    return 0;
}

int discover(process_list *found, struct error *error)
{
    char directory[PATH_MAX];
    if (sockets_directory_name(directory, error) != 0)
        return error->code;
    restore_missing_sockets(directory);
    int err = sockets_directory_check(directory, sockets_directory_is_chosen(), false, error);
    if (err == 0)
        err = list_processes(directory, found, error);
    return err == -ENOENT ? 0 : err;
}

int discover_in(const char *directory, process_list *found, struct error *error)
{
    restore_missing_sockets(directory);
    return list_processes(directory, found, error);
}

void process_list_free(process_list *found)
{
    for (size_t at = 0; at < found->count; at++)
        client_close(&found->items[at].stream);
    free(found->items);
    *found = (process_list){0};
}
