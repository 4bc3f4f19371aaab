/* Only in the shared library: the sources that every job has. */
#include "sources/gpu.h"
#include "sources/single_instance.h"

/* After the constructors of priority 101, and before the server can take a request. */
__attribute__((constructor(102))) static void add_built_in_sources(void)
{
    if (!instance_is_redundant())
        gpu_register_sources();
}
