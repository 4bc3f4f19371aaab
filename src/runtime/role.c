/* The processes of a job show each other facts as read locks on bytes of /proc. Those need no file,
 * and end with their process. */
#include "runtime/role.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/eventcount.h"
#include "base/own_fds.h"
#include "runtime/hooks.h"
#include "runtime/identity.h"
#include "runtime/lock.h"
#include "runtime/thread.h"
#include "sidetrace_private.h"

#define EXIT_TIMEOUT_NS SECOND
enum { MAX_ANCESTORS = 32 };

enum mark {
    MARK_JOINED,     /* with its pid */
    MARK_INVITES,    /* the same, by BOND_ANCESTRY */
    MARK_TAG,        /* with its pid and its launcher's tag */
    MARK_RANK_BELOW, /* with the pid of an ancestor */
    MARK_ANY_RANK,   /* with the job's first process */
    MARK_TRAINS,     /* with the job's first process, and its rank */
};

static char job[JOB_NAME_SIZE];       /* fixed once the library is loaded */
static void (*_Atomic on_rank)(void); /* it is set once, and orders nothing */

/* Guards `self`. Only calls that cannot wait are made under it. */
static struct lock lock = LOCK_INIT(LOCK_ROLE);
static struct self {
    struct role_facts facts;
    bool is_instrumented;
    bool has_joined;
    bool is_announced; /* on_rank has seen it as a rank */
    _Atomic bool *training_mirror;
    struct own_fd marks;
    int64_t pid;
    int64_t first_pid; /* under `sidetrace run` the job's name is enough, and this is 0 */
    uint64_t tag;
    int64_t ancestors[MAX_ANCESTORS]; /* those that have joined */
    size_t ancestor_count;
} self = {.marks = {-1, 0}};

/* Sequentially consistent: the count falls, and then `announced` is notified. */
static _Atomic int announcing;
static struct eventcount announced;

static struct flock byte_of(short type, enum mark mark, int64_t first, int64_t second)
{
    uint64_t hash = hash_add(hash_add(hash_add(hash_text(text_of(job)), mark), first), second);
    return (struct flock){.l_type = type, .l_start = (off_t)(hash >> 2), .l_len = 1};
}

static void set_mark(enum mark mark, int64_t first, int64_t second)
{
    struct flock byte = byte_of(F_RDLCK, mark, first, second);
    if (own_fd_is_intact(self.marks))
        fcntl(self.marks.fd, F_OFD_SETLK, &byte);
}

/* Whether another process holds it. */
static bool has_mark(struct own_fd marks, enum mark mark, int64_t first, int64_t second)
{
    struct flock byte = byte_of(F_WRLCK, mark, first, second);
    return own_fd_is_intact(marks) && fcntl(marks.fd, F_OFD_GETLK, &byte) == 0 &&
           byte.l_type != F_UNLCK;
}

static void show_facts(void)
{
    set_mark(MARK_JOINED, self.pid, 0);
    set_mark(MARK_TAG, self.pid, (int64_t)self.tag);
    /* A tool that a program starts after setting RANK also seems to have a rank of its own. */
    if (role_of(self.facts) != PROCESS_RANK ||
        !(self.facts.trains || (self.facts.has_own_rank && self.is_instrumented)))
        return;
    set_mark(MARK_ANY_RANK, self.first_pid, 0);
    if (self.facts.trains)
        set_mark(MARK_TRAINS, self.first_pid, process_identify().rank);
    for (size_t at = 0; at < self.ancestor_count; at++)
        set_mark(MARK_RANK_BELOW, self.ancestors[at], 0);
}

/* It stays so: a launcher does not become a rank when its ranks have ended. */
static void look_at_others(void)
{
    if (self.facts.trains || role_of(self.facts) != PROCESS_RANK)
        return;
    self.facts.is_displaced =
        has_mark(self.marks, MARK_RANK_BELOW, self.pid, 0) ||
        (self.facts.has_own_rank
             ? has_mark(self.marks, MARK_TRAINS, self.first_pid, process_identify().rank)
             : has_mark(self.marks, MARK_ANY_RANK, self.first_pid, 0));
    self.is_announced &= !self.facts.is_displaced;
}

struct role_facts role_facts(void)
{
    KEEP_ERRNO();
    HOLD(&lock);
    look_at_others();
    return self.facts;
}

void role_name_job(char name[JOB_NAME_SIZE])
{
    snprintf(name, JOB_NAME_SIZE, "%d-%" PRIx64 "-%" PRIx64, getpid(), (uint64_t)monotonic_ns(),
             process_launcher_tag());
}

const char *role_job(void)
{
    return job;
}

/* Whether `sidetrace run` became this very process. */
static bool is_first_process(void)
{
    return strtoll(job, NULL, 10) == getpid();
}

__attribute__((constructor(101))) static void read_job(void)
{
    const char *name = secure_getenv(JOB_VARIABLE);
    COPY_STRING(job, name ? name : "");
    const char *last_part = strrchr(job, '-');
    bool has_tag = last_part && last_part != strchr(job, '-');
    self.pid = getpid();
    self.tag = process_launcher_tag();
    self.facts.may_train = !job[0] || is_first_process();
    self.facts.has_own_rank =
        self.tag != 0 && self.tag != (has_tag ? strtoull(last_part + 1, NULL, 16) : 0);
}

static struct own_fd open_marks(void)
{
    return own_fd_keep(open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

void role_join(enum job_bond bond)
{
    KEEP_ERRNO();
    int64_t ancestors[MAX_ANCESTORS];
    size_t count = 0;
    struct own_fd marks = open_marks();
    int generations = 0;
    for (int64_t pid = getppid(); pid > 0 && generations++ < MAX_ANCESTORS; pid = parent_of(pid))
        if (has_mark(marks, bond == BOND_ANCESTRY && !job[0] ? MARK_INVITES : MARK_JOINED, pid, 0))
            ancestors[count++] = pid;
    process_read_environment();
    HOLD(&lock);
    if (self.marks.fd >= 0) {
        own_fd_close(&marks);
        marks = self.marks;
    }
    self.marks = marks;
    if (bond == BOND_LINKED && !self.facts.has_parent)
        count = 0;
    if (bond == BOND_ANCESTRY)
        set_mark(MARK_INVITES, self.pid, 0);
    if (!self.has_joined) {
        memcpy(self.ancestors, ancestors, count * sizeof *ancestors);
        self.ancestor_count = count;
        self.first_pid = job[0] ? 0 : count > 0 ? ancestors[count - 1] : self.pid;
    }
    if (!self.has_joined && count > 0) {
        self.facts.has_parent = true;
        self.facts.has_own_rank =
            self.tag != 0 && !has_mark(marks, MARK_TAG, ancestors[0], (int64_t)self.tag);
    }
    self.has_joined = true;
    look_at_others();
    show_facts();
}

void role_note_parent(uint64_t launcher_tag)
{
    HOLD(&lock);
    self.facts.has_parent = true;
    self.facts.has_own_rank &= self.tag != launcher_tag;
}

/* Whether on_rank has something new to learn. */
static bool take_announcement(void)
{
    look_at_others();
    bool is_new = on_rank && !self.is_announced && self.facts.may_train &&
                  role_of(self.facts) == PROCESS_RANK;
    self.is_announced |= is_new;
    return is_new;
}

static void end_announcement(void)
{
    atomic_fetch_sub(&announcing, 1);
    eventcount_notify(&announced);
}

static void *announce(void *unused)
{
    thread_become_background("sidetrace-role");
    on_rank();
    end_announcement();
    return unused;
}

void role_note_training(void)
{
    KEEP_ERRNO();
    process_read_environment(); /* a forked rank may have set its own RANK */
    lock_take(&lock);
    self.facts.trains = self.facts.may_train = true;
    if (self.training_mirror)
        atomic_store(self.training_mirror, true);
    if (self.has_joined && self.marks.fd < 0)
        self.marks = open_marks(); /* the child of a fork has had no need of it */
    show_facts();
    bool is_new = take_announcement();
    lock_give(&lock);
    if (!is_new)
        return;
    atomic_fetch_add(&announcing, 1);
    if (thread_start(announce, NULL) != 0)
        end_announcement();
}

void role_note_instrumented(void)
{
    lock_take(&lock);
    self.is_instrumented = self.facts.may_train = true;
    look_at_others();
    show_facts();
    bool is_new = take_announcement();
    lock_give(&lock);
    if (is_new)
        on_rank();
}

void role_mirror_training(_Atomic bool *mirror)
{
    HOLD(&lock);
    self.training_mirror = mirror;
    atomic_store(mirror, self.facts.trains);
}

bool role_is_instrumented(void)
{
    HOLD(&lock);
    return self.is_instrumented;
}

void role_watch(void (*watcher)(void))
{
    lock_take(&lock);
    on_rank = watcher;
    bool is_new = take_announcement();
    lock_give(&lock);
    if (is_new)
        watcher();
}

int sidetrace_set_rank(int rank, int world_size, const char *backend)
{
    if (rank < 0 || rank >= world_size)
        return -EINVAL;
    process_set_rank(rank, world_size, backend);
    role_note_training();
    return 0;
}

void sidetrace_private_note_actor(void)
{
    process_rank_by_pid();
    role_note_training();
}

void role_await_announcements(void)
{
    eventcount_await_zero(&announced, &announcing, monotonic_ns() + EXIT_TIMEOUT_NS);
}

static void become_worker(void)
{
    lock_reset(&lock);
    atomic_store(&announcing, 0);
    if (self.ancestor_count < MAX_ANCESTORS)
        self.ancestors[self.ancestor_count++] = self.pid;
    self.facts = (struct role_facts){.has_parent = true};
    self.is_announced = false;
    self.marks = NO_FD;
    self.training_mirror = NULL;
    self.pid = getpid();
}

ON_FORK(FORK_ROLE, become_worker)
ON_EXIT(EXIT_ROLE, role_await_announcements)
