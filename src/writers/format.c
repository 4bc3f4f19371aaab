#include "writers/format.h"

#include <strings.h>

struct ending {
    const char *text;
    enum format format;
};

/* TensorBoard finds traces by ".pt.trace", so that counts as part of the ending. */
static const struct ending endings[] = {
    {DEFAULT_ENDING, FORMAT_JSON_GZ}, {".pt.trace.json", FORMAT_JSON},
    {".json.gz", FORMAT_JSON_GZ},     {".json", FORMAT_JSON},
    {".sidetrace", FORMAT_JOURNAL},   {".pftrace", FORMAT_PERFETTO},
    {".xplane.pb", FORMAT_XSPACE},    {"", FORMAT_FOLDER},
};

static const struct ending *ending_of(const char *path)
{
    const struct ending *ending = endings;
    size_t length = strlen(path);
    while (length < strlen(ending->text) ||
           strcasecmp(path + length - strlen(ending->text), ending->text) != 0)
        ending++;
    return ending;
}

enum format format_of(const char *path)
{
    return ending_of(path)->format;
}

size_t format_stem_length(const char *path)
{
    return strlen(path) - strlen(ending_of(path)->text);
}
