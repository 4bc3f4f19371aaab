/* What the library turns on as it loads into a process under `sidetrace run`. */
#include "flight/monitor_link.h"
#include "flight/recorder.h"
#include "server/server.h"
#include "sources/libraries.h"
#include "sources/single_instance.h"

static void start_rank(void)
{
    monitor_link_start_for_rank();
    server_start_for_rank();
    flight_start_for_rank();
}

/* Without a priority, so that it runs after the library's other constructors. */
__attribute__((constructor)) static void start_under_run(void)
{
    if (!role_job()[0] || instance_is_redundant())
        return;
    role_join(BOND_ANCESTRY); /* before a client can ask for its role */
    sidetrace_start_server();
    sidetrace_link_processes();
    flight_read_environment();
    monitor_link_read_environment();
    /* Every Python process loads the library, so there the package says when it is in use. */
    if (!library_is_loaded("_native.cpython", NULL))
        role_note_instrumented();
    role_watch(start_rank);
}
