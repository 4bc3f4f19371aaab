#include "unwind/libdw.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "sources/libraries.h"

const struct libdw *libdw_open(struct error *error)
{
    static struct libdw libdw;
    static const struct library_symbol symbols[] = {
        /* clang-format off */
        LIBRARY_SYMBOL(libdw, dwfl_linux_proc_find_elf)
        LIBRARY_SYMBOL(libdw, dwfl_standard_find_debuginfo)
        LIBRARY_SYMBOL(libdw, dwfl_begin)
        LIBRARY_SYMBOL(libdw, dwfl_end)
        LIBRARY_SYMBOL(libdw, dwfl_errmsg)
        LIBRARY_SYMBOL(libdw, dwfl_linux_proc_report)
        LIBRARY_SYMBOL(libdw, dwfl_report_end)
        LIBRARY_SYMBOL(libdw, dwfl_attach_state)
        LIBRARY_SYMBOL(libdw, dwfl_thread_state_registers)
        LIBRARY_SYMBOL(libdw, dwfl_thread_state_register_pc)
        LIBRARY_SYMBOL(libdw, dwfl_getthread_frames)
        LIBRARY_SYMBOL(libdw, dwfl_frame_pc)
        LIBRARY_SYMBOL(libdw, dwfl_addrmodule)
        LIBRARY_SYMBOL(libdw, dwfl_module_info)
        LIBRARY_SYMBOL(libdw, dwfl_module_addrname)
        LIBRARY_SYMBOL(libdw, dwfl_module_getsrc)
        LIBRARY_SYMBOL(libdw, dwfl_lineinfo)
        /* clang-format on */
    };
    unsetenv("DEBUGINFOD_URLS"); /* else it would download symbols, which can take minutes */
    void *library = dlopen("libdw.so.1", RTLD_NOW);
    if (!library || library_bind(library, symbols, COUNT_OF(symbols))) {
        error_set(error, -ENOENT,
                  "elfutils' libdw.so.1 %s; install libdw1 (Debian, Ubuntu) or elfutils-libs",
                  library ? "is too old" : "was not found");
        return NULL;
    }
    return &libdw;
}
