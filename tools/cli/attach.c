/* Has a running Python start its server, through that Python's own sys.remote_exec (PEP 768). */
#include <inttypes.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "cli/commands.h"
#include "cli/targets.h"
#include "cli/unreached.h"
#include "request/units.h"

/* It runs in a Python like the job's. Its arguments are the pid and a directory for two files.
 *
 * The job reads the script only when it next runs Python, so that stays if this gives up. */
static const char program[] =
    "import os, sys, time\n"
    "pid, directory = int(sys.argv[1]), sys.argv[2]\n"
    "script, answer = (f'{directory}/attach-{pid}.{end}' for end in ('py', 'txt'))\n"
    "if os.path.exists(answer):\n"
    "    os.remove(answer)\n"
    "with open(script, 'w') as file:\n"
    "    file.write(f'''import os\n"
    "try:\n"
    "    import sidetrace\n"
    "    sidetrace.start_server()\n"
    "    said = ''\n"
    "except Exception as error:\n"
    "    said = str(error)\n"
    "with open({script!a}, 'w') as file:\n"
    "    file.write(said)\n"
    "os.replace({script!a}, {answer!a})\n"
    "''')\n"
    "try:\n"
    "    sys.remote_exec(pid, script)\n"
    "except Exception as error:\n"
    "    os.remove(script)\n"
    "    sys.exit(f'sidetrace: Python cannot reach pid {pid}: {error}. That takes the right to '\n"
    "             'debug it, and PYTHON_DISABLE_REMOTE_DEBUG unset in both')\n"
    "deadline = time.monotonic() + 30\n"
    "while not os.path.exists(answer):\n"
    "    if time.monotonic() > deadline or not os.path.exists(f'/proc/{pid}'):\n"
    "        sys.exit(f'sidetrace: the main thread of pid {pid} has run no Python since. '\n"
    "                 'When it does, the job can be captured')\n"
    "    time.sleep(0.02)\n"
    "with open(answer) as file:\n"
    "    said = file.read()\n"
    "os.remove(answer)\n"
    "if said:\n"
    "    sys.exit(f'sidetrace: pid {pid} cannot load sidetrace: {said!r}. Install the package in "
    "'\n"
    "             'its environment with pip, and attach again')\n";

static void print_help(void)
{
    puts("Usage: sidetrace attach PID [--json]\n\n"
         "Lets a running job be captured that was not started for it. That needs Python 3.14, the\n"
         "package in the job's environment, and the right to debug the job. The job's main thread\n"
         "loads sidetrace when it next runs Python; it is never stopped from outside.\n\n"
         "Example:\n"
         "  sidetrace attach 4711 && sidetrace capture --pid 4711");
}

/* Also prints its status, for --json. */
static bool is_reached(int64_t pid, bool prints_json)
{
    process_list found = {0};
    bool is_found = false;
    discover(&found, &(struct error){0});
    ARRAY_EACH (process, &found) {
        is_found |= process->status.process.pid == pid;
        if (prints_json && process->status.process.pid == pid)
            print_status_json(process);
    }
    process_list_free(&found);
    return is_found;
}

static bool ask_python(int64_t pid)
{
    char python[PATH_MAX];
    char link[PATH_MAX];
    char directory[PATH_MAX];
    char number[24];
    struct error error = {0};
    if (sockets_directory(directory, true, &error) != 0) {
        complain("%s", error.text);
        return false;
    }
    snprintf(number, sizeof number, "%" PRId64, pid);
    path_format(link, "/proc/%s/exe", number);
    char *const command[] = {python, "-I", "-S", "-c", (char *)program, number, directory, NULL};
    pid_t child;
    int status = 0;
    int err =
        realpath(link, python) ? posix_spawn(&child, python, NULL, NULL, command, environ) : errno;
    if (err)
        complain("cannot run the Python of pid %s: %s", number, strerror(err));
    return err == 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* False, after a complaint, if it cannot be attached to. */
static bool check(const struct process_survey *survey)
{
    struct buffer why = {0};
    if (!survey->exists || survey->user != geteuid() ||
        (survey->has_sidetrace && process_uses_other_directory(survey)))
        unreached_explain(&why, survey);
    else if (survey->python < PYTHON_FOR_ATTACH)
        buffer_printf(&why,
                      "pid %" PRId64 " is not a Python from 3.14 on, and no other program has a "
                      "safe way in. Start it with 'sidetrace run -- PROGRAM', or after "
                      "'sidetrace enable'.",
                      survey->pid);
    bool is_possible = why.length == 0;
    if (!is_possible && buffer_string(&why))
        complain("%s", why.bytes);
    buffer_free(&why);
    return is_possible;
}

static int run(struct arguments *arguments)
{
    const char *operand = NULL;
    int64_t pid = 0;
    while (arguments_left(arguments))
        if (operand || !take_operand(arguments, &operand))
            refuse_argument(arguments);
    if (!operand || parse_count(operand, &pid) != 0 || pid <= 0)
        refuse_usage(arguments, "the job's pid is needed");
    struct process_survey survey;
    process_survey(&survey, pid);
    if (!is_reached(pid, false) && (!check(&survey) || !ask_python(pid)))
        return EXIT_REJECTED;
    if (!is_reached(pid, arguments->wants_json)) {
        process_survey(&survey, pid);
        if (check(&survey))
            complain("pid %" PRId64 " has loaded sidetrace, but its socket is not seen here", pid);
        return EXIT_REJECTED;
    }
    if (!arguments->wants_json)
        say("pid %" PRId64 " can be captured: sidetrace capture --pid %" PRId64, pid, pid);
    return EXIT_COMPLETE;
}

const struct subcommand attach_command = {"attach", "reach a job of Python 3.14", print_help, run};
