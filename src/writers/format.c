#include "writers/format.h"

#include <strings.h>

struct extension {
    const char *text;
    enum format format;
};

/* TensorBoard finds traces by ".pt.trace", so that counts as part of the extension. */
static const struct extension extensions[] = {
    {DEFAULT_EXTENSION, FORMAT_JSON_GZ}, {".pt.trace.json", FORMAT_JSON},
    {".json.gz", FORMAT_JSON_GZ},        {".json", FORMAT_JSON},
    {".sidetrace", FORMAT_JOURNAL},      {".pftrace", FORMAT_PERFETTO},
    {".xplane.pb", FORMAT_XSPACE},       {"", FORMAT_DIRECTORY},
};

static const struct extension *extension_of(const char *path)
{
    const struct extension *extension = extensions;
    size_t length = strlen(path);
    while (length < strlen(extension->text) ||
           strcasecmp(path + length - strlen(extension->text), extension->text) != 0)
        extension++;
    return extension;
}

enum format format_of(const char *path)
{
    return extension_of(path)->format;
}

size_t format_stem_length(const char *path)
{
    return strlen(path) - strlen(extension_of(path)->text);
}
