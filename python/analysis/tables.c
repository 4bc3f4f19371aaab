#include "tables.h"

#include "render/findings_text.h"
#include "render/summary_text.h"
#include "tables/arrow_stream.h"
#include "tables/tables.h"

#define CAPSULE_NAME "arrow_array_stream"
enum { TOP_ROWS = 10 };

static PyObject *take_bytes(struct buffer *buffer)
{
    PyObject *bytes = buffer->failed
                          ? PyErr_NoMemory()
                          : PyBytes_FromStringAndSize(buffer->bytes, (Py_ssize_t)buffer->length);
    buffer_free(buffer);
    return bytes;
}

static void add_rows(struct buffer *out, struct table *table)
{
    for (struct cell cells[MAX_COLUMNS]; table_next(table, cells);) {
        struct json_emitter json = json_compact(out, json_add_text);
        json_emit_object(&json, NULL);
        cells_add_json(&json, table->columns, cells);
        json_end_object(&json);
        buffer_add_byte(out, '\n');
    }
}

/* `name` counts unless one is given after the paths and the patterns. */
static struct table *open_table(PyObject *given, const char *name)
{
    const char *paths, *mine;
    Py_ssize_t paths_length, mine_length;
    int by_shape = false;
    if (!PyArg_ParseTuple(given, "y#y#|sp", &paths, &paths_length, &mine, &mine_length, &name,
                          &by_shape))
        return NULL;
    struct error error = {0};
    struct table *table = table_open(name, (struct text){paths, (size_t)paths_length},
                                     (struct text){mine, (size_t)mine_length}, by_shape, &error);
    if (!table && error.code == -EINVAL)
        PyErr_SetString(PyExc_ValueError, error.text);
    else if (!table)
        raise_error(&error);
    return table;
}

/* Closes the table. */
static PyObject *result_of(struct table *table, PyObject *result)
{
    if (table->error.code != 0) {
        Py_CLEAR(result);
        raise_error(&table->error);
    }
    table_close(table);
    return result;
}

PyObject *summarise(PyObject *Py_UNUSED(module), PyObject *given)
{
    struct table *table = open_table(given, "findings");
    if (!table)
        return NULL;
    struct buffer paths = {0}, text = {0}, findings = {0};
    PyThreadState *thread = PyEval_SaveThread();
    add_rows(&findings, table);
    const struct job *job = &table->job;
    ARRAY_EACH (trace, &job->traces)
        buffer_add(&paths, trace->path, strlen(trace->path) + 1);
    if (table->error.code == 0) {
        job_add_headlines(&text, job, 0);
        if (job->has_ranks)
            job_add_rank_table(&text, job);
        job_add_trace(&text, job, job_leading_trace(job), TOP_ROWS);
    }
    PyEval_RestoreThread(thread);
    return result_of(table, Py_BuildValue("NNNN", take_bytes(&paths), take_bytes(&text),
                                          take_bytes(&findings), take_bytes(&table->inputs.notes)));
}

PyObject *table_rows(PyObject *Py_UNUSED(module), PyObject *given)
{
    struct table *table = open_table(given, "");
    if (!table)
        return NULL;
    struct buffer rows = {0};
    PyThreadState *thread = PyEval_SaveThread();
    add_rows(&rows, table);
    PyEval_RestoreThread(thread);
    return result_of(table, take_bytes(&rows));
}

static void free_capsule(PyObject *capsule)
{
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    if (stream->release) /* unless a consumer has moved it out */
        stream->release(stream);
    free(stream);
}

PyObject *table_stream(PyObject *Py_UNUSED(module), PyObject *given)
{
    struct table *table = open_table(given, "");
    if (!table)
        return NULL;
    struct ArrowArrayStream *stream = malloc(sizeof *stream);
    PyObject *capsule =
        stream ? PyCapsule_New(stream, CAPSULE_NAME, free_capsule) : PyErr_NoMemory();
    if (capsule) {
        arrow_stream_init(stream, table);
    } else {
        free(stream);
        table_close(table);
    }
    return capsule;
}
