/* `enable` and `disable`, which the package of the chosen Python carries out. */
#include <unistd.h>

#include "cli/commands.h"
#include "cli/install.h"

#define PYTHON_HELP \
    "  --python PATH         the jobs' Python (the one beside this command, or else python3)\n\n"

/* Python's own complaint of a missing package would not say what to do. */
static const char program[] =
    "import sys\n"
    "try:\n"
    "    from sidetrace._enable import main\n"
    "except ImportError:\n"
    "    sys.exit('sidetrace: %s lacks this release of sidetrace; install it with pip'"
    " % sys.executable)\n"
    "sys.exit(main(*sys.argv[1:]))\n";

static void print_enable_help(void)
{
    puts("Usage: sidetrace enable [--python PATH] [--json]\n\n"
         "Lets every later job of a Python environment be captured without 'sidetrace run', from\n"
         "when it imports PyTorch or JAX. It adds two files to the environment's "
         "site-packages.\n\n" PYTHON_HELP "Example:\n"
         "  sidetrace enable --python .venv/bin/python");
}

static void print_disable_help(void)
{
    puts("Usage: sidetrace disable [--python PATH] [--json]\n\n"
         "Undoes 'sidetrace enable'. Jobs that are running stay as they are.\n\n" PYTHON_HELP
         "Example:\n"
         "  sidetrace disable");
}

static int run(struct arguments *arguments)
{
    char beside[PATH_MAX];
    const char *python = installed_python(beside);
    while (arguments_left(arguments))
        if (!take_value(arguments, "--python", &python))
            refuse_argument(arguments);
    execlp(python, python, "-c", program, arguments->command,
           arguments->wants_json ? "--json" : NULL, NULL);
    complain("cannot run %s: %s", python, strerror(errno));
    return EXIT_FAILED;
}

const struct subcommand enable_command = {"enable", "capture jobs without 'run'", print_enable_help,
                                          run};
const struct subcommand disable_command = {"disable", "undo 'enable'", print_disable_help, run};
