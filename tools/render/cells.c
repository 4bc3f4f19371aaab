#include "render/cells.h"

#include "model/place_json.h"

void cells_add_json(struct json_emitter *json, const struct column *columns,
                    const struct cell *cells)
{
    for (; columns->key; columns++, cells++) {
        if (!cells->is_known)
            json_emit_null(json, columns->key);
        else if (columns->type == CELL_TEXT)
            json_emit_text(json, columns->key, cells->text);
        else if (columns->type == CELL_INTEGER)
            json_emit_integer(json, columns->key, cells->integer);
        else if (columns->type == CELL_BOOL)
            json_emit_bool(json, columns->key, cells->integer != 0);
        else if (columns->type == CELL_SECONDS)
            json_emit_fixed(json, columns->key, cells->integer, 9);
        else if (columns->type == CELL_REAL)
            json_emit_double(json, columns->key, cells->real);
        else
            place_emit(json, columns->key, cells->place);
    }
}

void columns_flatten(struct column *flat, const struct column *columns)
{
    for (; columns->key; columns++) {
        if (columns->type != CELL_PLACE) {
            *flat++ = *columns;
            continue;
        }
        *flat++ = (struct column){"file", CELL_TEXT};
        *flat++ = (struct column){"line", CELL_INTEGER};
        *flat++ = (struct column){"function", CELL_TEXT};
    }
    *flat = (struct column){0};
}

void cells_flatten(struct cell *flat, const struct column *columns, const struct cell *cells)
{
    for (; columns->key; columns++, cells++) {
        if (columns->type != CELL_PLACE) {
            *flat++ = *cells;
            continue;
        }
        struct code_place place = cells->is_known ? *cells->place : (struct code_place){0};
        *flat++ = text_cell(place.file);
        *flat++ = integer_cell(cells->is_known, place.line);
        *flat++ = text_cell(place.function);
    }
}
