/* What the names of Python's calls and files say, and how places are written. */
#pragma once

#include "base/buffer.h"
#include "model/samples.h"

/* From "file(line): function", as Kineto names a call; its line is that of the definition. */
struct code_place code_place_of_call(struct text name);

struct text file_base_name(struct text path);
/* `is_shortened` says that the path may have lost its part in sys.path, as in a call's name. */
bool file_counts_as_users(struct text path, bool is_shortened, const char *const *patterns);

/* "train.py:41". A library's file keeps its package, as in "json/encoder.py:203". */
void place_add_line(struct buffer *out, const struct code_place *place, bool is_users);
/* "json.dumps", as the function would be written where it is called. */
void place_add_qualified_name(struct buffer *out, const struct code_place *place);
