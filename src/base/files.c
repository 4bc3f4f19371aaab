#include "base/files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

int write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = write(fd, (const char *)bytes + done, length - done);
        if (written < 0 && errno != EINTR)
            return -errno;
        done += (size_t)MAX(written, 0);
    }
    return 0;
}

int read_small_file(const char *path, char *contents, size_t size, size_t *length)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : read(fd, contents, size - 1);
    int err = got < 0 ? -errno : 0;
    if (fd >= 0)
        close(fd);
    contents[MAX(got, 0)] = '\0';
    if (length)
        *length = (size_t)MAX(got, 0);
    return err;
}

int make_parent_directories(const char *path, mode_t mode, struct error *error)
{
    char directory[PATH_MAX];
    COPY_STRING(directory, path);
    for (char *slash = directory; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        int err = mkdir(directory, mode) == 0 ? 0 : -errno;
        struct stat existing;
        if (err && stat(directory, &existing) == 0)
            err = S_ISDIR(existing.st_mode) ? 0 : -ENOTDIR;
        if (err)
            return error_system(error, err, "cannot make the directory %s", directory);
        *slash = '/';
    }
    return 0;
}

int memory_file_create(const char *name, size_t size)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size)
        return -1;
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || (ftruncate(fd, (off_t)size) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0))
        return fd;
    close(fd);
    return -1;
}

void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int path_format(char *path, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path, PATH_MAX, format, args);
    va_end(args);
    return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

int path_absolute(char *absolute, const char *path)
{
    if (path[0] == '/')
        return path_format(absolute, "%s", path);
    char directory[PATH_MAX];
    if (!getcwd(directory, sizeof directory))
        return -errno;
    while (path[0] == '.' && (path[1] == '/' || path[1] == '\0'))
        path += 1 + strspn(path + 1, "/");
    return path_format(absolute, "%s/%s", directory[1] ? directory : "", path);
}
