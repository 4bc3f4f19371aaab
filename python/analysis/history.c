#include "history.h"

#include "history/directory.h"
#include "render/history_json.h"
#include "render/history_text.h"

enum { TOP_CHANGES = 10 };

static void summarise(const char *path, struct buffer *text, struct buffer *json,
                      struct error *error)
{
    struct history history;
    if (history_read(&history, path, -1, error) == 0) {
        history_add_text(text, &history, TOP_CHANGES);
        history_add_json(json, &history);
        if (!buffer_string(text) || !buffer_string(json))
            error_system(error, -ENOMEM, "cannot sum up %s", path);
    } else if (history.notes.length > 0) { /* the first says why */
        error_set(error, error->code, "%s", history.notes.bytes);
    }
    history_free(&history);
}

PyObject *summarise_history(PyObject *Py_UNUSED(module), PyObject *given)
{
    const char *path;
    if (!PyArg_ParseTuple(given, "y", &path))
        return NULL;
    struct buffer text = {0}, json = {0};
    struct error error = {0};
    PyThreadState *thread = PyEval_SaveThread();
    if (is_history_directory(path))
        summarise(path, &text, &json, &error);
    PyEval_RestoreThread(thread);
    PyObject *result = error.code   ? raise_error(&error)
                       : json.bytes ? Py_BuildValue("yy", text.bytes, json.bytes)
                                    : Py_NewRef(Py_None);
    buffer_free(&text);
    buffer_free(&json);
    return result;
}
