#include <stdlib.h>

#include "cli/commands.h"

static const struct subcommand *const commands[] = {
    &run_command,     &ls_command,     &top_command,     &capture_command, &status_command,
    &stacks_command,  &stop_command,   &cancel_command,  &toggle_command,  &summary_command,
    &convert_command, &merge_command,  &diff_command,    &report_command,  &view_command,
    &doctor_command,  &enable_command, &disable_command, &attach_command,
};

static void print_help(void)
{
    puts("Capture a timeline of a running job, without stalling it.\n"
         "Usage: sidetrace COMMAND [OPTIONS]\n");
    for (size_t at = 0; at < COUNT_OF(commands); at++)
        printf("  %-8s  %s\n", commands[at]->name, commands[at]->purpose);
    puts("\nEach command takes --help, and all but run take --json. --version prints the "
         "version.\n\n"
         "Example:\n"
         "  sidetrace run -- python train.py    # in one terminal\n"
         "  sidetrace capture --steps 3         # in another\n\n"
         "Exit status: 0 complete, 1 failed or cancelled, 2 bad usage, 3 partial or truncated,\n"
         "4 rejected or no such job.");
}

static int run(struct arguments *arguments)
{
    const char *name;
    if (!arguments_left(arguments))
        refuse_usage(arguments, "a command is needed");
    if (take_flag(arguments, "--version")) {
        puts("sidetrace " SIDETRACE_VERSION);
        return EXIT_COMPLETE;
    }
    if (!take_operand(arguments, &name))
        refuse_argument(arguments);
    for (size_t at = 0; at < COUNT_OF(commands); at++) {
        if (strcmp(name, commands[at]->name) == 0) {
            arguments->command = name;
            arguments->print_help = commands[at]->print_help;
            return commands[at]->run(arguments);
        }
    }
    refuse_usage(arguments, "unknown command '%s'", name);
}

int main(int argc, char **argv)
{
    int status = run(
        &(struct arguments){.command = "", .next = argv + (argc > 0), .print_help = print_help});
    progress_clear();
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    complain("cannot write to standard output");
    return EXIT_FAILED;
}
