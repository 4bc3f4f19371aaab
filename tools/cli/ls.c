#include "cli/commands.h"
#include "cli/targets.h"
#include "cli/unreached.h"
#include "client/connect_hosts.h"

static void print_help(void)
{
    puts("Usage: sidetrace ls [OPTIONS] [--json]\n\n"
         "Lists the processes that can be captured, with rank, step and recent step time.\n"
         "Launchers and DataLoader workers are left out.\n\n" TARGET_HELP "\n"
         "Example:\n"
         "  sidetrace ls --json | jq .pid");
}

static int run(struct arguments *arguments)
{
    static struct target_options options;
    while (arguments_left(arguments))
        if (!take_target_option(arguments, &options))
            refuse_argument(arguments);
    process_list ranks = {0};
    int status = find_ranks(&ranks, &options);
    if (status == EXIT_COMPLETE && ranks.count > 0 && options.ranks.count > 0)
        status = choose_ranks(&ranks, &options.ranks, false) == 0 ? EXIT_COMPLETE : EXIT_FAILED;
    for (size_t at = 0; at < ranks.count && options.hosts.count > 0; at++)
        status = ranks.items[at].error.code != 0 ? EXIT_FAILED : status;
    for (size_t at = 0; arguments->wants_json && at < ranks.count; at++)
        print_status_json(&ranks.items[at]);
    if (!arguments->wants_json && ranks.count > 0)
        print_process_table(stdout, &ranks);
    else if (!arguments->wants_json && status == EXIT_COMPLETE)
        complain("no jobs; start one with 'sidetrace run -- PROGRAM'");
    if (!arguments->wants_json && status == EXIT_COMPLETE && ranks.count == 0 &&
        options.hosts.count == 0 && options.ranks.count == 0)
        complain_of_unreached(&ranks);
    process_list_free(&ranks);
    return status;
}

const struct subcommand ls_command = {"ls", "list the jobs", print_help, run};
