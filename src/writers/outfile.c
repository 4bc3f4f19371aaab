#include "writers/outfile.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/files.h"

enum { GZIP_WINDOW_BITS = MAX_WBITS + 16 };

static int create_temporary(struct outfile *file)
{
    for (;;) {
        unsigned unique = (unsigned)monotonic_ns() ^ (unsigned)getpid() << 16;
        int err = path_format(file->temporary, "%s.%08x.tmp", file->path, unique);
        if (err)
            return err;
        int fd = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (fd >= 0 || errno != EEXIST)
            return fd >= 0 ? fd : -errno;
    }
}

int outfile_open(struct outfile *file, const char *path, bool compress, struct error *error)
{
    *file = (struct outfile){.path = path, .compresses = compress};
    int err = make_parent_directories(path, 0777, error);
    if (err)
        return err;
    /* The fastest level: traces repeat themselves so much that others gain little. */
    if (compress && deflateInit2(&file->deflater, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW_BITS,
                                 MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) != Z_OK)
        return error_system(error, -ENOMEM, "cannot write %s", path);
    file->own = own_fd_adopt(create_temporary(file));
    if (file->own.fd >= 0)
        return 0;
    deflateEnd(&file->deflater);
    return error_system(error, file->own.fd, "cannot write %s", path);
}

static void write_out(struct outfile *file, const void *bytes, size_t length)
{
    if (file->error == 0 && length > 0)
        file->error = own_fd_is_intact(file->own) ? write_all(file->own.fd, bytes, length) : -EBADF;
}

static void deflate_out(struct outfile *file, struct text bytes, int flush)
{
    z_stream *deflater = &file->deflater;
    unsigned char packed[64 * KIB];
    deflater->next_in = (unsigned char *)bytes.bytes;
    deflater->avail_in = (unsigned)bytes.length;
    do {
        deflater->next_out = packed;
        deflater->avail_out = sizeof packed;
        deflate(deflater, flush);
        write_out(file, packed, sizeof packed - deflater->avail_out);
    } while (deflater->avail_out == 0);
    deflater->next_out = NULL;
}

static void pass_on(void *context, struct text bytes)
{
    struct outfile *file = context;
    if (file->compresses)
        deflate_out(file, bytes, Z_NO_FLUSH);
    else
        write_out(file, bytes.bytes, bytes.length);
}

int outfile_write(struct outfile *file, struct text bytes)
{
    write_behind_wait(&file->behind);
    pass_on(file, bytes);
    return file->error;
}

int outfile_take(struct outfile *file, struct buffer *bytes)
{
    write_behind_wait(&file->behind);
    int err = file->error;
    if (err == 0)
        write_behind_give(&file->behind, bytes, pass_on, file);
    bytes->length = 0;
    return err;
}

static void seek(struct outfile *file, int64_t offset, int whence)
{
    if (file->error == 0 && !own_fd_is_intact(file->own))
        file->error = -EBADF;
    if (file->error == 0 && lseek(file->own.fd, offset, whence) < 0)
        file->error = -errno;
}

int outfile_overwrite(struct outfile *file, int64_t offset, struct text bytes)
{
    write_behind_wait(&file->behind);
    seek(file, offset, SEEK_SET);
    write_out(file, bytes.bytes, bytes.length);
    seek(file, 0, SEEK_END);
    return file->error;
}

int outfile_close(struct outfile *file, bool keep, struct error *error)
{
    write_behind_end(&file->behind);
    if (keep && file->compresses)
        deflate_out(file, TEXT(""), Z_FINISH);
    deflateEnd(&file->deflater);
    int err = own_fd_close(&file->own);
    if (keep && file->error == 0)
        file->error = err != 0 ? err : rename(file->temporary, file->path) != 0 ? -errno : 0;
    if (!keep || file->error)
        unlink(file->temporary);
    return file->error ? error_system(error, file->error, "cannot write %s", file->path) : 0;
}
