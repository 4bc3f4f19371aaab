/* A file whose buffers another thread writes. */
#include "support.h"

#include <sys/resource.h>
#include <unistd.h>

#include "writers/outfile.h"

enum { PIECES = 40, PIECE_SIZE = 100 * KIB };

/* Every fifth is written at once, between those of the thread. */
static int write_pieces(const char *path, bool compresses, struct error *error)
{
    struct outfile file;
    struct buffer piece = {0};
    assert_int_equal(outfile_open(&file, path, compresses, error), 0);
    for (int number = 0; number < PIECES; number++) {
        piece.length = 0;
        for (size_t at = 0; at < PIECE_SIZE; at++)
            buffer_add_byte(&piece, (char)number);
        if (number % 5 == 0)
            outfile_write(&file, buffer_text(&piece));
        else
            outfile_take(&file, &piece);
    }
    assert_true(file.behind.has_thread);
    buffer_free(&piece);
    return outfile_close(&file, true, error);
}

static void pieces_keep_their_order(void **state)
{
    (void)state;
    static char piece[PIECE_SIZE], expected[PIECE_SIZE];
    for (int compresses = 0; compresses <= 1; compresses++) {
        assert_int_equal(write_pieces("./pieces", compresses, &(struct error){0}), 0);
        gzFile file = gzopen("pieces", "rb");
        assert_int_equal(gzdirect(file), !compresses);
        for (int number = 0; number < PIECES; number++) {
            assert_int_equal(gzread(file, piece, sizeof piece), sizeof piece);
            assert_memory_equal(piece, memset(expected, number, sizeof expected), sizeof piece);
        }
        assert_int_equal(gzread(file, piece, 1), 0);
        gzclose(file);
    }
}

static void a_failure_in_the_last_piece_leaves_no_file(void **state)
{
    (void)state;
    struct rlimit before;
    struct error error = {0};
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    struct rlimit limit = {(rlim_t)PIECES * PIECE_SIZE - 1, before.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
    int err = write_pieces("./cut", false, &error);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(err, -EFBIG);
    assert_non_null(strstr(error.text, "cannot write ./cut"));
    assert_int_not_equal(access("cut", F_OK), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_keep_their_order),
        cmocka_unit_test(a_failure_in_the_last_piece_leaves_no_file),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
