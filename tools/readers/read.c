#include "readers/read.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "readers/json_reader.h"
#include "readers/xspace_file.h"
#include "timeline/reader.h"
#include "writers/format.h"

static int read_journal(int fd, const char *path, struct event_consumer *consumer,
                        struct trace_info *info, struct error *error)
{
    return journal_read(fd, path, NULL, consumer, info, error);
}

static bool is_journal(int fd, const char *path)
{
    (void)path;
    return journal_has_magic(fd);
}

/* A protobuf has no magic number. */
static bool is_xspace(int fd, const char *path)
{
    (void)fd;
    return format_of(path) == FORMAT_XSPACE;
}

/* The first that recognises a file reads it. JSON comes last and takes the rest, since it has no
 * magic number, may come through a pipe, and can say what is wrong with a file that is no trace. */
static const struct trace_reader {
    bool (*recognises)(int fd, const char *path); /* consumes nothing; NULL takes any file */
    int (*read)(int fd, const char *path, struct event_consumer *consumer, struct trace_info *info,
                struct error *error);
} readers[] = {
    {is_journal, read_journal},
    {is_xspace, xspace_file_read},
    {NULL, json_read},
};

int trace_open(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(error, -errno, "cannot open %s", path);
    struct stat file;
    int err = fstat(fd, &file) == 0 ? 0 : error_system(error, -errno, "cannot open %s", path);
    if (err == 0 && S_ISDIR(file.st_mode))
        err = error_set(error, -EISDIR, "%s is a directory; name the traces in it", path);
    else if (err == 0 && S_ISREG(file.st_mode) && file.st_size == 0)
        err = error_set(error, -ENODATA, "%s is empty", path);
    if (err)
        close(fd);
    return err ? err : fd;
}

int trace_read(const char *path, struct event_consumer *consumer, struct trace_info *info,
               struct error *error)
{
    int fd = trace_open(path, error);
    if (fd < 0)
        return fd;
    const struct trace_reader *reader = readers;
    while (reader->recognises && !reader->recognises(fd, path))
        reader++;
    int err = reader->read(fd, path, consumer, info, error);
    close(fd);
    return err;
}

int trace_read_info(const char *path, struct trace_info *info, struct error *error)
{
    static const char *const no_args[] = {NULL};
    struct event_consumer consumer = {.event = ignore_event, .wanted_args = no_args};
    return trace_read(path, &consumer, info, error);
}
