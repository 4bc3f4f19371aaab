/* A trace that can be read can also be merged, cut, written in each format, made into a page and
 * compared. Its length chooses which. */
#include "checks.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/files.h"
#include "findings/findings.h"
#include "readers/read.h"
#include "render/diff_text.h"
#include "render/page.h"
#include "rewrite/cut.h"
#include "rewrite/merge.h"

enum task { MERGE, CUT_STEPS, CUT_TIME, COPY, ANALYSE, TASK_COUNT };

static void ignore_trace(void *context, const char *path, const struct trace_info *info)
{
    (void)context, (void)path, (void)info;
}

static void check_json_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(fd >= 0);
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    char *written = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(written != MAP_FAILED);
    check_json((struct text){written, size});
    munmap(written, size);
    close(fd);
}

static void check_rewriting(enum task task, char *const paths[2], const char *ending)
{
    char name[64];
    char output[PATH_MAX];
    snprintf(name, sizeof name, "rewritten-%d%s", getpid(), ending);
    CHECK(path_absolute(output, name) == 0);
    struct merge merge = {{merge_read}, paths, 2, ends_with(name, ".pb"), ignore_trace, NULL};
    struct cut cut = cut_of(paths[0], output);
    if (task == CUT_STEPS) {
        cut.first_step = 2;
        cut.last_step = 5;
    } else if (task == CUT_TIME) {
        cut.from_ns = cut.min_duration_ns = 200;
        cut.to_ns = MILLISECOND;
    }
    struct error error = {0};
    int err = convert_source(&(struct conversion){.output = output},
                             task == MERGE ? &merge.producer : &cut.producer, &error);
    CHECK(err == error.code && (err == 0 || err == -ERANGE));
    if (err == 0 && ends_with(name, ".json"))
        check_json_file(output);
    CHECK((unlink(output) == 0) == (err == 0));
}

static void check_analyses(const struct job *job)
{
    struct buffer out = {0};
    struct error error = {0};
    struct diff diff = {0};
    CHECK(page_write(&out, job, &error) == 0 && out.length < PAGE_SIZE_LIMIT);
    out.length = 0;
    int err = diff_jobs(&diff, (struct job[]){*job, *job}, &error);
    CHECK(err == 0 || err == -ENODATA);
    if (err == 0) {
        CHECK(growth_ns(diff.time_ns[STATISTIC_MEDIAN]) == 0);
        diff_add_table(&out, &diff, SIZE_MAX);
        check_printable(buffer_text(&out));
        out.length = 0;
        diff_add_json(&out, &diff, SIZE_MAX);
        check_json(buffer_text(&out));
    }
    diff_free(&diff);
    buffer_free(&out);
}

/* The analysis skips flows and most arguments, so it takes some files that the others refuse. */
static bool is_sound(const char *path)
{
    struct trace_info info;
    return trace_read(path, &(struct event_consumer){.event = ignore_event}, &info,
                      &(struct error){0}) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const endings[] = {".json", ".pftrace", ".xplane.pb"};
    int fd = file_holding(input_text(data, size));
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    char *const paths[] = {path, path};
    enum task task = size % TASK_COUNT;
    struct job job;
    CHECK(job_analyse(&job, paths, 1, (struct model_options){0}) == 0);
    CHECK(findings_draw(&job) == 0);
    bool is_usable = job.traces.count > 0 && is_sound(path);
    if (is_usable && task == ANALYSE)
        check_analyses(&job);
    else if (is_usable)
        check_rewriting(task, paths, endings[size % COUNT_OF(endings)]);
    job_free(&job);
    close(fd);
    return 0;
}
