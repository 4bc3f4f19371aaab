#include "history/writer.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"

/* A full file keeps its newest rows as they are, and the rest in as many again. */
enum { MAX_ROWS = 65536, RECENT_ROWS = 16384, OLD_ROWS = 16384, MAX_CAPTURES = 1024 };
enum { MAX_PENDING_ROWS = 1024, MAX_NAMES = 4096 };

#define OPEN_FLAGS (O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

/* Where there are no locks, the host and the rank in the name must do. */
static bool try_lock(int fd)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0 ||
           (errno != EAGAIN && errno != EACCES);
}

bool history_is_being_written(int fd)
{
    struct flock lock = {.l_type = F_RDLCK};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static int check_in_place(const struct history_writer *writer)
{
    struct stat opened, named;
    if (fstat(writer->fd, &opened) != 0 || lstat(writer->path, &named) != 0)
        return -errno;
    return opened.st_ino == named.st_ino && opened.st_dev == named.st_dev ? 0 : -ENOENT;
}

/* Frees the bytes. */
static int append(struct history_writer *writer, struct buffer *bytes)
{
    int err = bytes->failed ? -ENOMEM : write_all(writer->fd, bytes->bytes, bytes->length);
    if (err)
        (void)!ftruncate(writer->fd, (off_t)writer->size); /* leave no half block */
    else
        writer->size += bytes->length;
    buffer_free(bytes);
    return err;
}

/* -EEXIST for a file that is to be left as it is: in use, damaged, or not this rank's. */
static int take_over(struct history_writer *writer)
{
    if (!try_lock(writer->fd) || check_in_place(writer) != 0)
        return -EEXIST;
    struct history_file file;
    int err = history_file_read(&file, writer->fd);
    bool is_new = file.rank < 0 && file.rows.count == 0 && file.captures.count == 0;
    bool is_own = file.rank == writer->rank && strcmp(file.host, writer->host) == 0;
    if (err != -ENOMEM && (err || file.damaged_size > 0 || !(is_new || is_own)))
        err = -EEXIST;
    writer->size = is_new ? 0 : file.whole_size;
    writer->row_count = file.rows.count;
    writer->capture_count = file.captures.count;
    history_file_free(&file);
    if (err == 0 && ftruncate(writer->fd, (off_t)writer->size) != 0)
        err = -errno;
    if (err || !is_new)
        return err;
    struct buffer header = {0};
    history_add_header(&header, writer->rank, writer->host);
    return append(writer, &header);
}

static int open_file(struct history_writer *writer)
{
    char host[sizeof writer->host];
    COPY_STRING(host, writer->host);
    for (char *at = host; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '-')
            *at = '_';
    int err = -EEXIST;
    for (int number = 0; err == -EEXIST && number < MAX_NAMES; number++) {
        if (writer->fd >= 0)
            close(writer->fd);
        writer->fd = -1;
        err = path_format(writer->path, "%s/rank%" PRId64 ".%s.%d" HISTORY_EXTENSION,
                          writer->directory, writer->rank, host, number);
        if (err)
            break;
        writer->fd = open(writer->path, OPEN_FLAGS, 0666);
        err = writer->fd >= 0 ? take_over(writer) : -errno;
        if (writer->fd < 0 && lstat(writer->path, &(struct stat){0}) == 0)
            err = -EEXIST; /* a link, or another user's */
    }
    return err;
}

int history_writer_open(struct history_writer *writer, const char *directory, int64_t rank,
                        const char *host)
{
    *writer = (struct history_writer){directory, rank, .fd = -1};
    COPY_STRING(writer->host, host);
    return open_file(writer);
}

/* Deleted captures go first, and then every other one. */
static size_t add_kept_captures(struct buffer *out, const struct history_file *file)
{
    size_t kept = 0, present = 0;
    bool is_full = file->captures.count > MAX_CAPTURES / 2;
    for (size_t at = 0; is_full && at < file->captures.count; at++)
        present += access(file->captures.items[at].path, F_OK) == 0;
    size_t stride = present > MAX_CAPTURES / 2 ? 2 : 1, seen = 0;
    ARRAY_EACH (capture, &file->captures) {
        if (is_full && (access(capture->path, F_OK) != 0 || seen++ % stride != 0))
            continue;
        history_add_capture(out, capture);
        kept++;
    }
    return kept;
}

/* One that a kill has left is used again, but no file of anybody else's. */
static int open_replacement(const char *path)
{
    char start[sizeof HISTORY_MAGIC - 1];
    int fd = open(path, OPEN_FLAGS, 0666);
    if (fd < 0)
        return -errno;
    ssize_t got = pread(fd, start, sizeof start, 0);
    if (got >= 0 && memcmp(start, HISTORY_MAGIC, (size_t)got) == 0 && try_lock(fd) &&
        ftruncate(fd, 0) == 0)
        return fd;
    close(fd);
    return -EEXIST;
}

/* A reader, or the next boot, finds the old file or the new one. */
static int replace(struct history_writer *writer, struct text bytes)
{
    char path[PATH_MAX];
    int err = path_format(path, "%s.partial", writer->path);
    int fd = err ? err : open_replacement(path);
    if (fd < 0)
        return fd;
    err = write_all(fd, bytes.bytes, bytes.length);
    if (err == 0)
        err = fdatasync(fd) == 0 ? check_in_place(writer) : -errno;
    if (err == 0 && rename(path, writer->path) != 0)
        err = -errno;
    if (err) {
        unlink(path);
        close(fd);
        return err;
    }
    close(writer->fd);
    writer->fd = fd;
    writer->size = bytes.length;
    return 0;
}

static int rewrite(struct history_writer *writer, struct history_file *file)
{
    struct buffer out = {0};
    size_t recent = MIN(file->rows.count, RECENT_ROWS);
    size_t older = file->rows.count - recent;
    size_t thinned = rows_thin(file->rows.items, older, OLD_ROWS);
    history_add_header(&out, writer->rank, writer->host);
    history_add_rows(&out, file->rows.items, thinned);
    if (recent > 0)
        history_add_rows(&out, file->rows.items + older, recent);
    writer->row_count = thinned + recent;
    writer->capture_count = add_kept_captures(&out, file);
    int err = out.failed ? -ENOMEM : replace(writer, buffer_text(&out));
    buffer_free(&out);
    return err;
}

static int thin_if_full(struct history_writer *writer)
{
    if (writer->row_count < MAX_ROWS && writer->capture_count < MAX_CAPTURES)
        return 0;
    struct history_file file;
    int err = history_file_read(&file, writer->fd);
    if (err == 0) /* a rewrite would hide damage from the readers */
        err = file.damaged_size > 0 ? open_file(writer) : rewrite(writer, &file);
    history_file_free(&file);
    return err;
}

int history_writer_flush(struct history_writer *writer)
{
    if (writer->pending.count == 0)
        return 0;
    int err = check_in_place(writer);
    if (err)
        return err;
    struct buffer bytes = {0};
    history_add_rows(&bytes, writer->pending.items, writer->pending.count);
    writer->row_count += writer->pending.count;
    writer->pending.count = 0;
    err = append(writer, &bytes);
    return err ? err : thin_if_full(writer);
}

int history_writer_add(struct history_writer *writer, const struct history_row *row)
{
    struct history_row *added = ARRAY_PUSH(&writer->pending);
    if (!added)
        return -ENOMEM;
    *added = *row;
    return writer->pending.count < MAX_PENDING_ROWS ? 0 : history_writer_flush(writer);
}

int history_writer_add_capture(struct history_writer *writer, const struct history_capture *capture)
{
    struct buffer bytes = {0};
    history_add_capture(&bytes, capture);
    writer->capture_count++;
    int err = append(writer, &bytes);
    return err ? err : thin_if_full(writer);
}

void history_writer_close(struct history_writer *writer)
{
    if (writer->fd >= 0)
        close(writer->fd);
    free(writer->pending.items);
    *writer = (struct history_writer){.fd = -1};
}
