/* Tells the user's Python code from that of libraries, by its file's name alone. */
#pragma once

#include "base/util.h"

/* False for the standard library, installed packages and generated code. */
bool file_is_users(struct text path);
