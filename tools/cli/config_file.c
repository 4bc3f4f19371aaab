#include "cli/config_file.h"

#include <stdlib.h>

#include "render/output.h"
#include "request/fields.h"

enum { LARGEST_FILE = MIB };

void config_file_note_flag(struct config_file *file, const char *field, const char *value)
{
    struct field_flag *flag = ARRAY_PUSH(&file->flags);
    if (!flag) {
        complain("out of memory");
        exit(EXIT_FAILED);
    }
    *flag = (struct field_flag){field, value};
}

static int parse_file(struct config_file *file, struct error *error)
{
    static char text[LARGEST_FILE + 1];
    FILE *stream = strcmp(file->path, "-") == 0 ? stdin : fopen(file->path, "re");
    if (!stream)
        return error_system(error, -errno, "cannot read it");
    size_t length = fread(text, 1, sizeof text, stream);
    int err = ferror(stream) ? -errno : 0;
    if (stream != stdin)
        fclose(stream);
    if (err)
        return error_system(error, err, "cannot read it");
    if (length > LARGEST_FILE)
        return error_set(error, -EFBIG, "it is larger than 1 MiB");
    return config_parse(&file->config, (struct text){text, length}, error);
}

void config_file_apply(struct config_file *file, const struct arguments *arguments,
                       struct sidetrace_request *request, bool until_stopped)
{
    struct error error = {0};
    if (file->path &&
        (parse_file(file, &error) != 0 || config_apply(&file->config, request, false, &error) != 0))
        refuse_usage(arguments, "%s: %s", file->path, error.text);
    if (file->config.idle[0])
        complain("%s: %s", file->path, file->config.idle);
    for (size_t at = 0; file->path && at < file->flags.count; at++)
        request_set(request, file->flags.items[at].field, file->flags.items[at].value, &error);
    if (until_stopped)
        request->steps = request->duration_ns = 0;
    free(file->flags.items);
}
