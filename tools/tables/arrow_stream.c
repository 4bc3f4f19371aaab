/* A consumer may move a column out of its batch, so each owns its memory. */
#include "tables/arrow_stream.h"

#include "tables/tables.h"

enum { BATCH_ROWS = 1 << 16, FLAG_NULLABLE = 2 };
/* Of one column's texts. With one more text it stays within the offsets' 31 bits. */
#define BATCH_TEXT_SIZE (64 * MIB)

struct schema_children {
    struct ArrowSchema *pointers[MAX_COLUMNS];
    struct ArrowSchema all[MAX_COLUMNS];
};

struct batch {
    const void *no_nulls;
    struct ArrowArray *pointers[MAX_COLUMNS];
    struct ArrowArray all[MAX_COLUMNS];
};

enum { VALIDITY, VALUES, TEXTS, BUFFERS };

struct column_data {
    const void *pointers[BUFFERS];
    struct buffer buffers[BUFFERS];
};

static void release_field(struct ArrowSchema *field)
{
    field->release = NULL;
}

static void release_schema(struct ArrowSchema *schema)
{
    for (int64_t at = 0; at < schema->n_children; at++)
        if (schema->children[at]->release)
            schema->children[at]->release(schema->children[at]);
    free(schema->private_data);
    schema->release = NULL;
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out)
{
    static const char *const formats[] = {[CELL_TEXT] = "u",
                                          [CELL_INTEGER] = "l",
                                          [CELL_BOOL] = "b",
                                          [CELL_SECONDS] = "g",
                                          [CELL_REAL] = "g"};
    struct column columns[MAX_COLUMNS];
    columns_flatten(columns, ((struct table *)stream->private_data)->columns);
    struct schema_children *children = malloc(sizeof *children);
    if (!children)
        return ENOMEM;
    *out = (struct ArrowSchema){"+s", "", .children = children->pointers, .release = release_schema,
                                .private_data = children};
    for (size_t at = 0; columns[at].key; at++, out->n_children++) {
        children->pointers[at] = &children->all[at];
        children->all[at] = (struct ArrowSchema){formats[columns[at].type], columns[at].key,
                                                 .flags = FLAG_NULLABLE, .release = release_field};
    }
    return 0;
}

static void release_column(struct ArrowArray *column)
{
    struct column_data *data = column->private_data;
    for (size_t at = 0; at < BUFFERS; at++)
        buffer_free(&data->buffers[at]);
    free(data);
    column->release = NULL;
}

static void release_batch(struct ArrowArray *array)
{
    for (int64_t at = 0; at < array->n_children; at++)
        if (array->children[at]->release)
            array->children[at]->release(array->children[at]);
    free(array->private_data);
    array->release = NULL;
}

static bool begin_batch(struct ArrowArray *out, const struct column *columns)
{
    struct batch *batch = calloc(1, sizeof *batch);
    if (!batch)
        return false;
    *out = (struct ArrowArray){.n_buffers = 1,
                               .buffers = &batch->no_nulls,
                               .children = batch->pointers,
                               .release = release_batch,
                               .private_data = batch};
    for (size_t at = 0; columns[at].key; at++, out->n_children++) {
        struct column_data *data = calloc(1, sizeof *data);
        if (!data)
            return false;
        bool is_text = columns[at].type == CELL_TEXT;
        batch->pointers[at] = &batch->all[at];
        batch->all[at] = (struct ArrowArray){.n_buffers = is_text ? 3 : 2,
                                             .buffers = data->pointers,
                                             .release = release_column,
                                             .private_data = data};
        if (is_text) {
            buffer_add(&data->buffers[VALUES], &(int32_t){0}, sizeof(int32_t));
            buffer_reserve(&data->buffers[TEXTS], 1); /* so that it has an address */
        }
    }
    return true;
}

static void add_bit(struct buffer *bits, int64_t position, bool is_set)
{
    if (position % 8 == 0)
        buffer_add_byte(bits, 0);
    if (!bits->failed)
        ((unsigned char *)bits->bytes)[position / 8] |= is_set << position % 8;
}

/* False if the batch is full. */
static bool add_cell(struct ArrowArray *column, enum cell_type type, struct cell cell)
{
    struct buffer *buffers = ((struct column_data *)column->private_data)->buffers;
    cell = cell.is_known ? cell : (struct cell){.text = {NULL, 0}};
    add_bit(&buffers[VALIDITY], column->length, cell.is_known);
    if (type == CELL_TEXT) {
        if (cell.text.length > 0)
            utf8_add_text(&buffers[TEXTS], utf8_start(cell.text, BATCH_TEXT_SIZE));
        buffer_add(&buffers[VALUES], &(int32_t){(int32_t)buffers[TEXTS].length}, sizeof(int32_t));
    } else if (type == CELL_BOOL) {
        add_bit(&buffers[VALUES], column->length, cell.integer != 0);
    } else {
        if (type == CELL_SECONDS)
            cell.real = (double)cell.integer / SECOND;
        buffer_add(&buffers[VALUES], &cell.integer, sizeof cell.integer);
    }
    column->null_count += !cell.is_known;
    return ++column->length < BATCH_ROWS && buffers[TEXTS].length < BATCH_TEXT_SIZE;
}

static bool end_batch(struct ArrowArray *out)
{
    bool is_ok = true;
    for (int64_t at = 0; at < out->n_children; at++) {
        struct column_data *data = out->children[at]->private_data;
        for (size_t buffer = 0; buffer < BUFFERS; buffer++) {
            data->pointers[buffer] = data->buffers[buffer].bytes;
            is_ok &= !data->buffers[buffer].failed;
        }
    }
    return is_ok;
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *out)
{
    struct table *table = stream->private_data;
    struct column columns[MAX_COLUMNS];
    columns_flatten(columns, table->columns);
    *out = (struct ArrowArray){0};
    bool is_ok = begin_batch(out, columns);
    struct cell nested[MAX_COLUMNS];
    for (bool has_room = is_ok; has_room && table_next(table, nested); out->length++) {
        struct cell cells[MAX_COLUMNS];
        cells_flatten(cells, table->columns, nested);
        for (int64_t at = 0; at < out->n_children; at++)
            has_room &= add_cell(out->children[at], columns[at].type, cells[at]);
    }
    if (!is_ok || !end_batch(out))
        error_system(&table->error, -ENOMEM, "cannot make the table");
    if (out->release && (table->error.code != 0 || out->length == 0))
        out->release(out);
    return -table->error.code;
}

static const char *get_last_error(struct ArrowArrayStream *stream)
{
    return ((struct table *)stream->private_data)->error.text;
}

static void release_stream(struct ArrowArrayStream *stream)
{
    table_close(stream->private_data);
    stream->release = NULL;
}

void arrow_stream_init(struct ArrowArrayStream *stream, struct table *table)
{
    *stream =
        (struct ArrowArrayStream){get_schema, get_next, get_last_error, release_stream, table};
}
