#include "readers/read.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "readers/json_reader.h"
#include "readers/pftrace_decoder.h"
#include "readers/xspace_file.h"
#include "timeline/reader.h"

enum format trace_format(int fd, const char *path)
{
    char start[16];
    ssize_t length = pread(fd, start, sizeof start, 0);
    if (pftrace_is_ours((struct text){start, (size_t)MAX(length, 0)}))
        return FORMAT_PERFETTO;
    /* An XSpace has no magic number. Nor has JSON, whose reader can say what is wrong with a file
     * that is no trace. */
    return journal_has_magic(fd)              ? FORMAT_JOURNAL
           : format_of(path) == FORMAT_XSPACE ? FORMAT_XSPACE
                                              : FORMAT_JSON;
}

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
    enum format format = trace_format(fd, path);
    int err = format == FORMAT_JOURNAL  ? journal_read(fd, path, NULL, consumer, info, error)
              : format == FORMAT_XSPACE ? xspace_file_read(fd, path, consumer, info, error)
                                        : json_read(fd, path, consumer, info, error);
    close(fd);
    return err;
}

int trace_read_info(const char *path, struct trace_info *info, struct error *error)
{
    static const char *const no_args[] = {NULL};
    struct event_consumer consumer = {.event = ignore_event, .wanted_args = no_args};
    return trace_read(path, &consumer, info, error);
}
