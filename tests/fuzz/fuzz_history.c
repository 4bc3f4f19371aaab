/* Any history file can be read, searched and thinned, and its rows survive a rewrite. */
#include "checks.h"

#include "history/file.h"
#include "history/shifts.h"
#include "journal/format.h"

static void check_file(struct text input)
{
    struct history_file file, again;
    struct shift shifts[MAX_SHIFTS];
    if (history_file_decode(&file, input) == 0 && file.rows.count > 0) {
        CHECK(file.whole_size <= input.length);
        CHECK(shifts_find(&file.rows, shifts) >= 0);
        size_t count = rows_thin(file.rows.items, file.rows.count, 16);
        struct buffer bytes = {0};
        history_add_header(&bytes, 0, file.host);
        history_add_rows(&bytes, file.rows.items, count);
        CHECK(history_file_decode(&again, buffer_text(&bytes)) == 0);
        CHECK(count <= 16 && again.rows.count == count && again.damaged_size == 0);
        CHECK(memcmp(again.rows.items, file.rows.items, count * sizeof *file.rows.items) == 0);
        history_file_free(&again);
        buffer_free(&bytes);
    }
    history_file_free(&file);
}

/* Also as one block with the right checksums, whose type is the first byte. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_file(input_text(data, size));
    if (size == 0)
        return 0;
    struct block_header header = {data[0], (uint32_t)size - 1, journal_crc(data + 1, size - 1), 0};
    header.header_crc = block_header_crc(&header);
    struct buffer bytes = {0};
    history_add_header(&bytes, 0, "host");
    buffer_add(&bytes, &header, sizeof header);
    buffer_add(&bytes, data + 1, size - 1);
    check_file(buffer_text(&bytes));
    buffer_free(&bytes);
    return 0;
}
