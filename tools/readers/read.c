#include "readers/read.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "readers/json_reader.h"
#include "timeline/reader.h"

int trace_open(const char *path, struct fault *fault)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fault_system(fault, -errno, "cannot open %s", path);
    struct stat file;
    int err = fstat(fd, &file) == 0 ? 0 : fault_system(fault, -errno, "cannot open %s", path);
    if (err == 0 && S_ISDIR(file.st_mode))
        err = fault_set(fault, -EISDIR, "%s is a folder; name the traces in it", path);
    else if (err == 0 && S_ISREG(file.st_mode) && file.st_size == 0)
        err = fault_set(fault, -ENODATA, "%s is empty", path);
    if (err)
        close(fd);
    return err ? err : fd;
}

int trace_read(const char *path, struct trace_sink *sink, struct trace_info *info,
               struct fault *fault)
{
    int fd = trace_open(path, fault);
    if (fd < 0)
        return fd;
    int err = journal_has_magic(fd) ? journal_read(fd, path, NULL, sink, info, fault)
                                    : json_read(fd, path, sink, info, fault);
    close(fd);
    return err;
}

int trace_read_info(const char *path, struct trace_info *info, struct fault *fault)
{
    static const char *const no_args[] = {NULL};
    struct trace_sink sink = {.event = trace_sink_ignore, .wanted_args = no_args};
    return trace_read(path, &sink, info, fault);
}
