#include "render/table_names.h"

#include "analysis/frame_names.h"
#include "analysis/kernel_names.h"
#include "base/escape.h"

/* A kernel's name can fill a screen. */
enum { LONGEST_NAME = 100 };

void table_add_name(struct buffer *out, struct text name)
{
    struct text start = utf8_start(name, LONGEST_NAME);
    terminal_add_text(out, start);
    if (start.length < name.length)
        buffer_add_string(out, "...");
}

void table_add_kernel(struct buffer *out, struct text name)
{
    struct buffer shortened = {0};
    kernel_add_short_name(&shortened, name);
    table_add_name(out, buffer_text(&shortened));
    buffer_free(&shortened);
}

void table_add_operation(struct buffer *out, struct text name, const struct text *module)
{
    table_add_name(out, name);
    if (!module || module->length == 0)
        return;
    buffer_add_string(out, " (");
    table_add_name(out, *module);
    buffer_add_byte(out, ')');
}

void table_add_place(struct buffer *out, const struct frame *frame)
{
    struct buffer line = {0};
    place_add_line(&line, &frame->place, frame->is_users);
    table_add_name(out, buffer_text(&line));
    buffer_free(&line);
}

void table_add_line(struct buffer *out, const struct frame *frame)
{
    table_add_place(out, frame);
    buffer_add_string(out, " in ");
    table_add_name(out, frame->place.function);
}

void table_add_callee(struct buffer *out, const struct frame *callee)
{
    if (!callee)
        return;
    struct buffer name = {0};
    frame_add_callee_name(&name, callee);
    buffer_add_string(out, ", calling ");
    table_add_name(out, buffer_text(&name));
    buffer_free(&name);
}
