#include "render/page_template.h"

#include "web/files.h"

static void add_text(struct buffer *out, struct text text)
{
    buffer_add(out, text.bytes, text.length);
}

/* Copies the template up to its next slot, and moves past that. */
static void advance_to_slot(struct buffer *out, struct text *rest, const char *slot)
{
    const char *found = memmem(rest->bytes, rest->length, slot, strlen(slot));
    size_t before = found ? (size_t)(found - rest->bytes) : rest->length;
    size_t passed = found ? before + strlen(slot) : before;
    buffer_add(out, rest->bytes, before);
    *rest = (struct text){rest->bytes + passed, rest->length - passed};
}

/* With no "<" in it, no name can end the script element or open a comment. */
static void add_inert_data(struct buffer *out, const struct buffer *data)
{
    for (size_t at = 0; at < data->length; at++)
        add_text(out,
                 data->bytes[at] == '<' ? TEXT("\\u003c") : (struct text){data->bytes + at, 1});
    out->failed |= data->failed;
}

void page_fill_template(struct buffer *out, struct text title, struct text sections,
                        const struct buffer *data, const struct text *scripts, size_t script_count)
{
    struct text html = web_page_html;
    out->length = 0;
    advance_to_slot(out, &html, "{{title}}");
    add_text(out, title);
    advance_to_slot(out, &html, "{{style}}");
    add_text(out, web_report_css);
    advance_to_slot(out, &html, "{{title}}");
    add_text(out, title);
    advance_to_slot(out, &html, "{{main}}");
    add_text(out, sections);
    advance_to_slot(out, &html, "{{data}}");
    add_inert_data(out, data);
    advance_to_slot(out, &html, "{{script}}");
    for (size_t at = 0; at < script_count; at++)
        add_text(out, scripts[at]);
    add_text(out, html);
}
