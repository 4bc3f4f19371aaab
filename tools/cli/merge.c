#include "rewrite/merge.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/json_emit.h"
#include "cli/interrupts.h"
#include "cli/trace_output.h"
#include "tables/inputs.h"
#include "writers/format.h"

static void print_help(void)
{
    puts("Usage: sidetrace merge TRACE... -o OUTPUT [--json]\n\n"
         "Lays the ranks of a job on one timeline, with their clock offsets applied. A TRACE is a\n"
         "journal, JSON from sidetrace or Kineto, an .xplane.pb file, or a directory of them.\n\n"
         "  --output PATH, -o     a .json, .json.gz, .pftrace or .xplane.pb file, or a directory\n"
         "  --json                print the output's path and the count of traces\n\n"
         "Example:\n"
         "  sidetrace merge traces/ -o job.pftrace");
}

static void warn(void *lacks_some, const char *path, const struct trace_info *info)
{
    *(bool *)lacks_some |= warn_of_input(path, info);
}

static bool is_same_file(const char *path, const struct stat *file)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

/* A directory may hold the output of an earlier run, which is not one of its ranks. */
static int add_operand(struct inputs *inputs, const char *operand, const char *output,
                       struct error *error)
{
    size_t kept = inputs->paths.count;
    int err = inputs_add_all(inputs, operand, error);
    complain_of_notes(&inputs->notes);
    struct stat older;
    if (err || stat(output, &older) != 0)
        return err;
    if (is_same_file(operand, &older))
        return error_set(error, -EINVAL, "%s is both an input and the output", operand);
    for (size_t at = kept; at < inputs->paths.count; at++) {
        if (is_same_file(inputs->paths.items[at], &older))
            free(inputs->paths.items[at]);
        else
            inputs->paths.items[kept++] = inputs->paths.items[at];
    }
    inputs->paths.count = kept;
    return 0;
}

static int find_inputs(struct inputs *inputs, char *const *operands, size_t count,
                       const char *output, struct error *error)
{
    int err = 0;
    for (size_t at = 0; err == 0 && at < count; at++)
        err = add_operand(inputs, operands[at], output, error);
    for (size_t at = 0; err == 0 && at < inputs->paths.count; at++)
        err = check_input(inputs->paths.items[at], &(enum format){0}, error);
    return err == 0 && inputs->paths.count == 0
               ? error_set(error, -ENOENT, "there is no trace to merge but the output itself")
               : err;
}

static void print_result(const struct arguments *arguments, const char *path, size_t count)
{
    if (!arguments->wants_json) {
        say("%s", path);
        return;
    }
    struct buffer line = {0};
    struct json_emitter json = begin_json_line(&line, json_add_bytes);
    json_emit_string(&json, "output", path);
    json_emit_integer(&json, "traces", (int64_t)count);
    print_json_line(&json);
}

static int merge_into(const struct arguments *arguments, const struct inputs *inputs,
                      const char *path, bool *lacks_some, struct error *error)
{
    struct merge merge = {.producer = {merge_read},
                          .paths = inputs->paths.items,
                          .count = inputs->paths.count,
                          .is_for_xspace = format_of(path) == FORMAT_XSPACE,
                          .on_trace = warn};
    merge.context = lacks_some;
    interrupts_catch();
    return write_source(arguments, &(struct conversion){.output = path}, &merge.producer, error);
}

static int run(struct arguments *arguments)
{
    char **operands = arguments->next; /* gathered in the place of arguments already taken */
    size_t count = 0;
    const char *output = NULL;
    while (arguments_left(arguments)) {
        const char *operand;
        if (take_value(arguments, "-o", &output) || take_value(arguments, "--output", &output))
            continue;
        if (!take_operand(arguments, &operand))
            refuse_argument(arguments);
        operands[count++] = (char *)operand;
    }
    if (count == 0 || !output || !*output)
        refuse_usage(arguments, "traces and -o OUTPUT are needed");
    if (format_of(output) == FORMAT_JOURNAL)
        refuse_usage(
            arguments,
            "only a capture can make a journal; write .json, .json.gz, .pftrace or .xplane.pb");
    char path[PATH_MAX] = "";
    name_output(arguments, path, output, "merged");

    struct inputs inputs = {0};
    struct error error = {0};
    bool lacks_some = false;
    int err = find_inputs(&inputs, operands, count, path, &error);
    if (err == 0)
        err = merge_into(arguments, &inputs, path, &lacks_some, &error);
    if (err)
        complain("%s", error.text);
    else
        print_result(arguments, path, inputs.paths.count);
    inputs_free(&inputs);
    return err ? EXIT_FAILED : lacks_some ? EXIT_INCOMPLETE : EXIT_COMPLETE;
}

const struct subcommand merge_command = {"merge", "put ranks on one timeline", print_help, run};
