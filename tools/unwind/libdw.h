/* The part of elfutils' libdw that unwinding needs. It is opened at run time, and declared here so
 * that a build needs none of its headers. These have been its interface since release 0.158. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct dwfl;
struct dwfl_module;
struct dwfl_thread;
struct dwfl_frame;
struct dwfl_line;

struct dwfl_callbacks {
    void *find_elf;
    void *find_debuginfo;
    void *section_address;
    char **debuginfo_path;
};

struct dwfl_thread_callbacks {
    pid_t (*next_thread)(struct dwfl *dwfl, void *context, void **thread_context);
    bool (*get_thread)(struct dwfl *dwfl, pid_t tid, void *context, void **thread_context);
    bool (*memory_read)(struct dwfl *dwfl, uint64_t address, uint64_t *word, void *context);
    bool (*set_initial_registers)(struct dwfl_thread *thread, void *thread_context);
    void *detach;
    void *thread_detach;
};

struct libdw {
    void *dwfl_linux_proc_find_elf;
    void *dwfl_standard_find_debuginfo;
    struct dwfl *(*dwfl_begin)(const struct dwfl_callbacks *callbacks);
    void (*dwfl_end)(struct dwfl *dwfl);
    const char *(*dwfl_errmsg)(int error);
    int (*dwfl_linux_proc_report)(struct dwfl *dwfl, pid_t pid);
    int (*dwfl_report_end)(struct dwfl *dwfl, void *removed, void *context);
    bool (*dwfl_attach_state)(struct dwfl *dwfl, void *elf, pid_t pid,
                              const struct dwfl_thread_callbacks *callbacks, void *context);
    bool (*dwfl_thread_state_registers)(struct dwfl_thread *thread, int first, unsigned count,
                                        const uint64_t *registers);
    void (*dwfl_thread_state_register_pc)(struct dwfl_thread *thread, uint64_t pc);
    int (*dwfl_getthread_frames)(struct dwfl *dwfl, pid_t tid,
                                 int (*visit)(struct dwfl_frame *frame, void *context),
                                 void *context);
    bool (*dwfl_frame_pc)(struct dwfl_frame *frame, uint64_t *pc, bool *is_activation);
    struct dwfl_module *(*dwfl_addrmodule)(struct dwfl *dwfl, uint64_t address);
    const char *(*dwfl_module_info)(struct dwfl_module *module, void ***user_data, uint64_t *start,
                                    uint64_t *end, uint64_t *debug_bias, uint64_t *symbol_bias,
                                    const char **main_file, const char **debug_file);
    const char *(*dwfl_module_addrname)(struct dwfl_module *module, uint64_t address);
    struct dwfl_line *(*dwfl_module_getsrc)(struct dwfl_module *module, uint64_t address);
    const char *(*dwfl_lineinfo)(struct dwfl_line *line, uint64_t *address, int *number,
                                 int *column, uint64_t *modified, uint64_t *length);
};

/* NULL, with what to do about it, if it cannot be had. */
const struct libdw *libdw_open(struct error *error);
