#include "analysis/frame_names.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "base/number.h"
#include "model/code_origin.h"

static struct text rest_from(struct text text, const char *start)
{
    return (struct text){start, text.length - (size_t)(start - text.bytes)};
}

struct code_place code_place_of_call(struct text name)
{
    struct code_place place = {name, TEXT(""), 0};
    const char *close = memmem(name.bytes, name.length, "): ", 3);
    const char *open = close ? memrchr(name.bytes, '(', (size_t)(close - name.bytes)) : NULL;
    int64_t line;
    if (open && number_scaled((struct text){open + 1, (size_t)(close - open - 1)}, 1, &line) == 0)
        place = (struct code_place){
            rest_from(name, close + 3), {name.bytes, (size_t)(open - name.bytes)}, line};
    return place;
}

struct text file_base_name(struct text path)
{
    const char *slash = memrchr(path.bytes, '/', path.length);
    return slash ? rest_from(path, slash + 1) : path;
}

/* A shortened path no longer shows where it was installed, so its first name must. */
static bool is_known_library(struct text path)
{
    static const char names[] =
        " _collections_abc _weakrefset abc argparse ast asyncio base64 bisect codecs collections"
        " concurrent contextlib copy copyreg csv ctypes dataclasses datetime dis encodings enum"
        " fnmatch functools genericpath glob gzip hashlib heapq http importlib inspect json"
        " linecache logging multiprocessing numbers os pathlib pickle posixpath queue random re"
        " runpy selectors shutil signal socket ssl statistics subprocess tarfile tempfile textwrap"
        " threading tokenize traceback types typing urllib uuid warnings weakref zipfile"
        " PIL accelerate apex datasets deepspeed diffusers einops flash_attn huggingface_hub"
        " lightning lightning_fabric lightning_utilities megatron numpy pandas peft pyarrow"
        " pytorch_lightning ray requests safetensors scipy sidetrace sklearn sympy tensorboard timm"
        " tokenizers torch torchaudio torchmetrics torchvision tqdm transformers triton"
        " typing_extensions urllib3 vllm wandb ";
    size_t length = 0;
    while (length < path.length && path.bytes[length] != '/' && path.bytes[length] != '.')
        length++;
    char word[32];
    snprintf(word, sizeof word, " %.*s ", (int)MIN(length, sizeof word), path.bytes);
    return strstr(names, word) != NULL;
}

bool file_counts_as_users(struct text path, bool is_shortened, const char *const *patterns)
{
    for (; patterns && *patterns && path.length > 0; patterns++) {
        char file[PATH_MAX];
        char anywhere[PATH_MAX];
        copy_text(file, sizeof file, path);
        snprintf(anywhere, sizeof anywhere, "*%s*", *patterns);
        if (fnmatch(anywhere, file, 0) == 0)
            return true;
    }
    return file_is_users(path) && !(is_shortened && is_known_library(path));
}

/* From its package on, or from its module in the standard library. */
static struct text path_in_library(struct text path)
{
    static const char *const roots[] = {"-packages/", "/python3."};
    for (size_t at = 0; at < COUNT_OF(roots); at++) {
        const char *root = memmem(path.bytes, path.length, roots[at], strlen(roots[at]));
        struct text rest = root ? rest_from(path, root + 1) : TEXT("");
        const char *slash = memchr(rest.bytes, '/', rest.length);
        if (slash)
            return rest_from(path, slash + 1);
    }
    return text_starts(path, "/") ? file_base_name(path) : path;
}

void place_add_line(struct buffer *out, const struct code_place *place, bool is_users)
{
    struct text file = is_users && file_is_users(place->file) ? file_base_name(place->file)
                                                              : path_in_library(place->file);
    buffer_add(out, file.bytes, file.length);
    buffer_add_byte(out, ':');
    buffer_add_integer(out, place->line);
}

static struct text without_ending(struct text text, const char *ending)
{
    size_t length = strlen(ending);
    if (text.length >= length &&
        text_is(rest_from(text, text.bytes + text.length - length), ending))
        text.length -= length;
    return text;
}

void place_add_qualified_name(struct buffer *out, const struct code_place *place)
{
    struct text module =
        without_ending(without_ending(path_in_library(place->file), ".py"), "/__init__");
    if (text_starts(module, "<frozen "))
        module = without_ending(rest_from(module, module.bytes + strlen("<frozen ")), ">");
    for (size_t at = 0; at < module.length; at++)
        buffer_add_byte(out, module.bytes[at] == '/' ? '.' : module.bytes[at]);
    if (module.length > 0)
        buffer_add_byte(out, '.');
    buffer_add(out, place->function.bytes, place->function.length);
}
