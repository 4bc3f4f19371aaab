/* Declares the little of zlib's binary interface that sidetrace uses. `make test-gpu` falls back on
 * it where libz.so.1 is installed without its header, and nothing can be fetched. */
#pragma once

#define ZLIB_VERSION "1.2.11"

enum { Z_OK = 0, Z_STREAM_END = 1, Z_MEM_ERROR = -4, Z_BUF_ERROR = -5 };
enum { Z_NO_FLUSH = 0, Z_FINISH = 4 };
enum {
    Z_BEST_SPEED = 1,
    Z_DEFLATED = 8,
    Z_DEFAULT_STRATEGY = 0,
    MAX_WBITS = 15,
    MAX_MEM_LEVEL = 9
};

typedef unsigned char Bytef;
typedef unsigned uInt;
typedef unsigned long uLongf;
typedef struct gz_file *gzFile;

typedef struct {
    unsigned char *next_in;
    unsigned avail_in;
    unsigned long total_in;
    unsigned char *next_out;
    unsigned avail_out;
    void *unused[9];
} z_stream;

unsigned long crc32(unsigned long before, const unsigned char *bytes, unsigned length);

unsigned long compressBound(unsigned long length);
int compress2(Bytef *out, uLongf *out_length, const Bytef *bytes, unsigned long length, int level);

int deflateInit2_(z_stream *stream, int level, int method, int window_bits, int memory_level,
                  int strategy, const char *version, int size);
int deflate(z_stream *stream, int flush);
int deflateEnd(z_stream *stream);
#define deflateInit2(...) deflateInit2_(__VA_ARGS__, ZLIB_VERSION, sizeof(z_stream))

int inflateInit2_(z_stream *stream, int window_bits, const char *version, int size);
int inflate(z_stream *stream, int flush);
int inflateReset(z_stream *stream);
int inflateEnd(z_stream *stream);
#define inflateInit2(...) inflateInit2_(__VA_ARGS__, ZLIB_VERSION, sizeof(z_stream))

gzFile gzopen(const char *path, const char *mode);
int gzread(gzFile file, void *bytes, unsigned length);
int gzclose(gzFile file);
