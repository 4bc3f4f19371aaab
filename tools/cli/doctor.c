#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "base/json_emit.h"
#include "cli/commands.h"
#include "cli/install.h"
#include "cli/unreached.h"
#include "model/report.h"
#include "record/clock.h"
#include "server/job_socket.h"
#include "sources/gpu.h"
#include "sources/libraries.h"
#include "sources/single_instance.h"
#include "unwind/libdw.h"

struct checkup {
    bool wants_json;
    bool has_error;
    bool has_checked_gpus;
};

static void print_help(void)
{
    puts(
        "Usage: sidetrace doctor [--python PATH] [--json]\n\n"
        "Says what can be recorded here, and why not. It also builds the PyTorch add-on, so "
        "that\n"
        "the first capture need not wait for that. The exit status is 3 if something is broken.\n\n"
        "  --python PATH         the job's Python (the one beside this command, or else "
        "python3)\n\n"
        "Example:\n"
        "  sidetrace doctor --python .venv/bin/python");
}

/* `status` is ok, error or unavailable. */
static void note(struct checkup *checkup, const char *name, const char *status, const char *message)
{
    checkup->has_error |= strcmp(status, "error") == 0;
    if (!checkup->wants_json) {
        say("%-8s %-12s %s", name, status, message);
        return;
    }
    struct buffer line = {0};
    struct json_emitter json = begin_json_line(&line, json_add_text);
    json_emit_string(&json, "name", name);
    json_emit_string(&json, "status", status);
    json_emit_string(&json, "message", message);
    print_json_line(&json);
}

static void check_sockets(struct checkup *checkup)
{
    struct job_socket socket = {.is_chosen = sockets_directory_is_chosen()};
    struct error error = {0};
    bool is_open = sockets_directory_name(socket.directory, &error) == 0 &&
                   job_socket_open(&socket, &error) == 0;
    if (is_open)
        job_socket_close(&socket);
    note(checkup, "sockets", is_open ? "ok" : "error", is_open ? socket.directory : error.text);
}

static void check_nvtx(struct checkup *checkup)
{
#ifdef HAS_NVTX
    char library[PATH_MAX];
    const char *holder = getenv(NVTX_VARIABLE);
    if (holder && *holder && !path_is_our_library(holder))
        note(checkup, "nvtx", "unavailable", NVTX_VARIABLE " is set to another tool");
    else if (installed_library(library, LIBRARY_FILE))
        note(checkup, "nvtx", "ok", "ranges can be recorded");
    else
        note(checkup, "nvtx", "unavailable", LIBRARY_FILE " was not found near this command");
#else
    note(checkup, "nvtx", "unavailable", "sidetrace was built without NVTX's headers");
#endif
}

static void check_libdw(struct checkup *checkup)
{
    struct error error = {0};
    char message[sizeof error.text + 64] =
        "'stacks --native' can show C frames, where ptrace is allowed";
    bool is_open = libdw_open(&error) != NULL;
    if (!is_open)
        snprintf(message, sizeof message, "'stacks --native' shows no C frames: %s", error.text);
    note(checkup, "libdw", is_open ? "ok" : "unavailable", message);
}

static bool is_gpu(const char *name)
{
    return strcmp(name, cuda_gpu.name) == 0 || strcmp(name, rocm_gpu.name) == 0;
}

static void note_gpu(struct checkup *checkup, const char *name, const char *status,
                     const char *message)
{
    char line[1024];
    snprintf(line, sizeof line, "%s%s", strcmp(status, "ok") == 0 ? "It attaches." : message,
             strcmp(name, rocm_gpu.name) == 0
                 ? " This source has been tested only against a fake, never on a real GPU."
                 : "");
    note(checkup, name, status, line);
    checkup->has_checked_gpus = true;
}

/* A short capture of this process, which does what a job would to wake a GPU. */
static void check_gpus(struct checkup *checkup)
{
    const char *const wakers[][2] = {{"libcuda.so.1", "cuInit"}, {"libamdhip64.so", "hipInit"}};
    gpu_register_sources();
    for (size_t at = 0; at < COUNT_OF(wakers); at++) {
        int (*wake)(unsigned flags);
        void *library = dlopen(wakers[at][0], RTLD_LAZY);
        if (library &&
            !library_bind(library, &(struct library_symbol){wakers[at][1], (void *)&wake}, 1))
            wake(0);
    }
    char directory[PATH_MAX];
    char path[PATH_MAX];
    sidetrace_capture *capture;
    struct sidetrace_request request =
        SIDETRACE_REQUEST(.duration_ns = MILLISECOND, .activities = SIDETRACE_GPU, .output = path);
    if (sockets_directory(directory, true, &(struct error){0}) != 0 ||
        path_format(path, "%s/doctor-%d.sidetrace", directory, getpid()) != 0 ||
        sidetrace_capture_start(&request, &capture) != 0)
        return; /* the check of the sockets has said why */
    struct sidetrace_report report = {.size = sizeof report};
    sidetrace_capture_wait(capture, SIDETRACE_STAGE_DONE, -1);
    sidetrace_capture_report(capture, &report);
    sidetrace_capture_release(capture);
    unlink(path);
    for (const struct sidetrace_source_report *source = report.sources;
         source < report.sources + report.source_count; source++)
        note_gpu(checkup, source->name, status_name(source->status), source->message);
}

/* Gives the child's standard output, or NULL with errno set. */
static FILE *start_python(const char *python, pid_t *child)
{
    char *const command[] = {(char *)python, "-m", "sidetrace._doctor", NULL};
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return NULL;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int err = posix_spawnp(child, python, &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (err == 0)
        return fdopen(ends[0], "r");
    close(ends[0]);
    errno = err;
    return NULL;
}

/* The package prints a line for each of its checks: name, status and message, with tabs between. */
static void check_python(struct checkup *checkup, const char *python)
{
    char line[PATH_MAX + 256];
    pid_t child;
    FILE *output = start_python(python, &child);
    if (!output) {
        snprintf(line, sizeof line, "cannot run %s: %s", python, strerror(errno));
        note(checkup, "python", "unavailable", line);
        return;
    }
    size_t checks = 0;
    while (fgets(line, sizeof line, output)) {
        char *rest = line;
        const char *name = strsep(&rest, "\t");
        const char *status = strsep(&rest, "\t");
        if (!rest)
            continue;
        (is_gpu(name) ? note_gpu : note)(checkup, name, status, strsep(&rest, "\n"));
        if (checks++ == 0)
            progress_show("checking PyTorch; the first time, this builds the add-on");
    }
    fclose(output);
    int result = 0;
    waitpid(child, &result, 0);
    snprintf(line, sizeof line,
             checks > 0 ? "its check failed; run: %s -m sidetrace._doctor"
                        : "%s cannot import sidetrace; install the package for it with pip",
             python);
    if (result != 0 || checks == 0)
        note(checkup, checks > 0 ? "pytorch" : "python", checks > 0 ? "error" : "unavailable",
             line);
}

static void note_job(void *checkup, const char *text)
{
    note(checkup, "job", "unavailable", text);
}

static void check_jobs(struct checkup *checkup)
{
    process_list reached = {0};
    discover(&reached, &(struct error){0});
    unreached_list(&reached, note_job, checkup);
    process_list_free(&reached);
}

static int run(struct arguments *arguments)
{
    char beside[PATH_MAX];
    const char *python = installed_python(beside);
    while (arguments_left(arguments))
        if (!take_value(arguments, "--python", &python))
            refuse_argument(arguments);
    struct checkup checkup = {.wants_json = arguments->wants_json};
    note(&checkup, "clock", "ok", clock_uses_cycles ? "the CPU's cycle counter" : "clock_gettime");
    check_sockets(&checkup);
    check_python(&checkup, python);
    check_nvtx(&checkup);
    if (!checkup.has_checked_gpus)
        check_gpus(&checkup);
    check_libdw(&checkup);
    check_jobs(&checkup);
    return checkup.has_error ? EXIT_INCOMPLETE : EXIT_COMPLETE;
}

const struct subcommand doctor_command = {"doctor", "say what can be recorded", print_help, run};
