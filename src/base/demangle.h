/* C++ names as they were written, where the C++ runtime is installed. */
#pragma once

/* The caller's to free. NULL if the name is not mangled, or cannot be demangled. */
char *demangle(const char *name);
/* Loads the runtime now, for a caller that must not take the loader's lock later. */
void demangle_prepare(void);
