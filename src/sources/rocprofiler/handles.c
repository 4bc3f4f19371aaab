/* The SDK's functions, contexts and buffer. tool.c fills them in, and the files below it use them.
 */
#include "sources/rocprofiler/tool.h"

struct sdk sdk;
