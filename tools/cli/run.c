#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "children/membership.h"
#include "cli/commands.h"
#include "cli/install.h"
#include "cli/run_monitor.h"
#include "cuda_profiler/options.h"
#include "flight/monitor_link.h"
#include "flight/options.h"
#include "protocol/address.h"
#include "protocol/sockets.h"
#include "runtime/role.h"
#include "sidecar/monitor.h"
#include "sidecar/ring_keeper.h"
#include "sidecar/sidecar.h"
#include "sources/single_instance.h"

enum { EXIT_NOT_EXECUTABLE = 126, EXIT_NOT_FOUND = 127 }; /* as in a shell */

static void print_help(void)
{
    puts("Usage: sidetrace run [OPTIONS] [--] PROGRAM [ARGUMENT...]\n\n"
         "Runs a program so that it can be captured. The program runs as it would without this:\n"
         "signals and the exit status are its own. Python programs need no change, and C programs\n"
         "need only link the library or use NVTX.\n\n"
         "  --listen [HOST:]PORT  also serve a TCP port, by default on loopback, for --hosts\n"
         "  --token-file PATH     its token (or SIDETRACE_TOKEN; else one is made)\n"
         "  --dynolog             also answer 'dyno gputrace', in place of PyTorch's Kineto\n"
         "  --plugin PATH         load a source from this shared object; may be repeated\n"
         "  --step-on NAME        end a step with each call of this function or span\n"
         "  --replace-torch-profiler\n"
         "                        make torch.profiler.profile sidetrace's, also in frameworks\n"
         "  --defer-exports       the same, and its export_chrome_trace returns at once\n"
         "  --cuda-profiler       capture from each cudaProfilerStart to cudaProfilerStop\n"
         "  --flight              keep the recent past in a ring, and save it after a "
         "crash\n\n" MONITOR_HELP "\n"
         "Each of these takes a value, and implies --flight:");
    for (const struct field *field = flight_fields; field->name; field++)
        printf("  %-21s %s\n", field->flag, field->help);
    puts("\nEach of these takes a value as in 'sidetrace capture', or true, and implies "
         "--cuda-profiler:");
    for (const struct cuda_profiler_option *option = cuda_profiler_options; option->field; option++)
        printf("  %s\n", option->flag);
    puts("\nExamples:\n"
         "  sidetrace run --on-slow-step 3x --on-hang 60s -- python train.py\n"
         "  sidetrace run --cuda-profiler-output traces -- python serve.py\n"
         "  sidetrace run -- python train.py\n"
         "  sidetrace run -- torchrun --nproc-per-node 4 train.py");
}

static void append_to_list(const char *variable, const char *path)
{
    const char *before = getenv(variable);
    struct buffer list = {0};
    if (before && *before)
        buffer_printf(&list, "%s:", before);
    buffer_add_string(&list, path);
    if (buffer_string(&list))
        setenv(variable, list.bytes, 1);
    buffer_free(&list);
}

/* Python imports the `sitecustomize` that it finds first, and ours then imports the user's. */
static void add_python_hook(void)
{
    char relative[PATH_MAX];
    char directory[PATH_MAX];
    if (installed_path(relative, BOOTSTRAP_FROM_BIN) != 0 || !realpath(relative, directory) ||
        strchr(directory, ':')) {
        complain("Python programs cannot be captured: %s is missing, or has a colon in its path",
                 relative);
        return;
    }
    const char *before = getenv("PYTHONPATH");
    struct buffer path = {0};
    buffer_add_string(&path, directory);
    if (before && *before)
        buffer_printf(&path, ":%s", before);
    if (buffer_string(&path))
        setenv("PYTHONPATH", path.bytes, 1);
    buffer_free(&path);
}

/* NVTX loads the one library that this variable names, on the job's first NVTX call. */
static void add_nvtx_hook(void)
{
#ifdef HAS_NVTX
    const char *before = getenv(NVTX_VARIABLE);
    char library[PATH_MAX];
    if (before && *before && !path_is_our_library(before))
        complain("NVTX ranges will not be recorded: " NVTX_VARIABLE " is already set to %s",
                 before);
    else if (installed_library(library, LIBRARY_FILE))
        setenv(NVTX_VARIABLE, library, 1);
    else if (!before || !*before)
        complain("NVTX ranges may not be recorded: " LIBRARY_FILE " was not found near this "
                 "command. Set " NVTX_VARIABLE " to its path");
#endif
}

static void add_cuda_profiler_hook(void)
{
    char path[PATH_MAX];
    if (!installed_library(path, CUDA_PROFILER_LIBRARY))
        complain("cudaProfilerStart will begin no capture: " CUDA_PROFILER_LIBRARY
                 " was not found near this command");
    else if (strpbrk(path, ": "))
        complain("cudaProfilerStart will begin no capture: LD_PRELOAD cannot hold %s, which has a "
                 "space or colon",
                 path);
    else
        append_to_list("LD_PRELOAD", path);
}

/* Here and not only in the library, since a launcher such as torchrun loads PyTorch without it. */
static void silence_kineto(void)
{
    const char *dynolog = getenv("SIDETRACE_DYNOLOG");
    if (dynolog && strcmp(dynolog, "1") == 0)
        unsetenv("KINETO_USE_DAEMON");
}

/* The job loads it, and reports what is wrong with it. */
static void add_plugin(const struct arguments *arguments, const char *given)
{
    char path[PATH_MAX]; /* absolute, in case the job changes directory */
    if (!*given)
        refuse_usage(arguments, "--plugin needs a value");
    int err = path_absolute(path, given);
    if (err || strchr(path, ':')) {
        complain("cannot load the plug-in %s: %s", given,
                 err ? strerror(-err) : "its path has a colon");
        return;
    }
    append_to_list("SIDETRACE_PLUGINS", path);
}

static void choose_steps(const struct arguments *arguments, const char *name)
{
    if (!*name)
        refuse_usage(arguments, "--step-on needs a name");
    setenv("SIDETRACE_STEP_ON", name, 1);
}

static bool take_flight_option(struct arguments *arguments)
{
    bool is_taken = take_flag(arguments, "--flight");
    for (const struct field *field = flight_fields; field->name && !is_taken; field++) {
        const char *value = "true";
        is_taken = (strcmp(field->name, "memory") == 0 && take_flag(arguments, field->flag)) ||
                   take_value(arguments, field->flag, &value);
        if (is_taken)
            setenv(field->variable, value, 1);
    }
    return is_taken && setenv(FLIGHT_VARIABLE, "1", 1) == 0;
}

/* `output` is absolute, in case the job changes directory; or empty. */
static bool check_flight_options(const struct arguments *arguments, char output[PATH_MAX])
{
    struct sidetrace_flight given;
    struct sidetrace_flight options;
    struct error error = {0};
    const char *flight = getenv(FLIGHT_VARIABLE);
    if (!flight || strcmp(flight, "1") != 0)
        return false;
    if (flight_options_from_environment(&given, &error) != 0 ||
        flight_options_accept(&options, &given, &error) != 0)
        refuse_usage(arguments, "%s", error.text);
    if (path_absolute(output, options.output) == 0)
        setenv(FLIGHT_VARIABLE "_OUTPUT", output, 1);
    else
        output[0] = '\0';
    return true;
}

static bool take_cuda_profiler_option(struct arguments *arguments)
{
    for (const struct cuda_profiler_option *option = cuda_profiler_options; option->field;
         option++) {
        const char *value;
        if (take_value(arguments, option->flag, &value))
            return setenv(option->variable, value, 1) == 0;
    }
    return take_flag(arguments, "--cuda-profiler");
}

static void check_cuda_profiler_options(const struct arguments *arguments)
{
    struct sidetrace_request request;
    struct error error = {0};
    char output[PATH_MAX]; /* absolute, in case the job changes directory */
    if (cuda_profiler_request(&request, &error) != 0)
        refuse_usage(arguments, "--cuda-profiler: %s", error.text);
    if (path_absolute(output, request.output) == 0)
        setenv(CUDA_PROFILER_OUTPUT, output, 1);
}

static void set_job_environment(char job[JOB_NAME_SIZE], const char *directory,
                                bool follows_cuda_profiler)
{
    role_name_job(job);
    setenv(JOB_VARIABLE, job, 1);
    if (getenv("SIDETRACE_DIR"))
        setenv("SIDETRACE_DIR", directory, 1); /* absolute, in case the job changes directory */
    /* It is a job of its own. And replacing a variable, unlike adding one, is safe among
     * threads. */
    setenv(PARENT_VARIABLE, "none", 1);
    add_python_hook();
    add_nvtx_hook();
    if (follows_cuda_profiler)
        add_cuda_profiler_hook();
    silence_kineto();
}

/* Each is NULL if it is not wanted. */
struct wishes {
    bool follows_cuda_profiler;
    const char *flight_output;
    const char *listen, *token_file;
    struct monitor_options *monitor;
};

/* A job must run even if it cannot be captured. */
static void start_sidecars(const struct wishes *wishes)
{
    char directory[PATH_MAX];
    char job[JOB_NAME_SIZE];
    struct error error = {0};
    if (sockets_directory(directory, true, &error) != 0) {
        complain("the job cannot be captured: %s", error.text);
        return;
    }
    bool has_flight = wishes->flight_output != NULL;
    if ((has_flight || wishes->listen || wishes->monitor) && sidecars_prepare(&error) != 0)
        complain("the job runs without %s: %s",
                 wishes->monitor   ? "its monitor, or any other sidecar"
                 : !wishes->listen ? "crash saving"
                 : has_flight      ? "crash saving or its TCP port"
                                   : "its TCP port",
                 error.text);
    set_job_environment(job, directory, wishes->follows_cuda_profiler);
    unsetenv(MONITOR_VARIABLE); /* of a job that has started this one */
    if (error.code != 0)
        return;
    struct error failures[3] = {0};
    if (wishes->monitor && monitor_start(wishes->monitor, directory, job, &failures[0]) != 0)
        complain("the job is not monitored: %s", failures[0].text);
    struct crash_options crash = {directory, job, wishes->flight_output};
    if (has_flight && ring_keeper_start(&crash, &failures[1]) != 0)
        complain("the flight recorder will not outlive a crash: %s", failures[1].text);
    if (wishes->listen && sidecar_start(wishes->listen, wishes->token_file, &failures[2]) != 0)
        complain("the job cannot be captured over TCP: %s", failures[2].text);
}

static int run(struct arguments *arguments)
{
    const char *program;
    const char *plugin;
    const char *step_on;
    const char *listen = NULL;
    const char *token_file = NULL;
    bool follows_cuda_profiler = false;
    static struct monitor_options monitor;
    bool has_monitor = false;
    monitor_options_init(&monitor);
    while (arguments_left(arguments)) {
        if (take_monitor_option(arguments, &monitor))
            has_monitor = true;
        else if (take_value(arguments, "--plugin", &plugin))
            add_plugin(arguments, plugin);
        else if (take_value(arguments, "--step-on", &step_on))
            choose_steps(arguments, step_on);
        else if (take_flag(arguments, "--dynolog"))
            setenv("SIDETRACE_DYNOLOG", "1", 1);
        else if (take_flag(arguments, "--replace-torch-profiler"))
            setenv("SIDETRACE_REPLACE_TORCH_PROFILER", "1", 1);
        else if (take_flag(arguments, "--defer-exports"))
            setenv("SIDETRACE_DEFER_EXPORTS", "1", 1);
        else if (take_cuda_profiler_option(arguments))
            follows_cuda_profiler = true;
        else if (!take_flight_option(arguments) && !take_value(arguments, "--listen", &listen) &&
                 !take_value(arguments, "--token-file", &token_file))
            break;
    }
    struct error error = {0};
    if (listen && address_parse(text_of(listen), &(struct address){0}, &error) != 0)
        refuse_usage(arguments, "--listen: %s", error.text);
    if (follows_cuda_profiler)
        check_cuda_profiler_options(arguments);
    char output[PATH_MAX];
    bool has_flight = check_flight_options(arguments, output);
    if (!arguments_left(arguments))
        refuse_usage(arguments, "a program to run is needed");
    char **command_line = arguments->next;
    if (!take_operand(arguments, &program))
        refuse_argument(arguments);

    start_sidecars(&(struct wishes){follows_cuda_profiler, has_flight ? output : NULL, listen,
                                    token_file, has_monitor ? &monitor : NULL});
    execvp(program, command_line);
    int err = errno;
    complain("cannot run %s: %s", program, strerror(err));
    return err == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

const struct subcommand run_command = {"run", "start a job to be captured", print_help, run};
