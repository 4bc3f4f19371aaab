#include "unwind/unwinder.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/demangle.h"

enum { MAX_NATIVE_FRAMES = 1024, LONGEST_SYMBOL = 4096 };

static pid_t list_no_threads(struct dwfl *dwfl, void *unwinder, void **thread_context)
{
    (void)dwfl, (void)unwinder, (void)thread_context;
    return 0;
}

static bool choose_thread(struct dwfl *dwfl, pid_t tid, void *unwinder, void **thread_context)
{
    (void)dwfl, (void)tid;
    *thread_context = unwinder;
    return true;
}

/* Only from the copy, since the thread has run on. */
static bool read_word(struct dwfl *dwfl, uint64_t address, uint64_t *word, void *unwinder)
{
    (void)dwfl;
    const struct thread_copy *thread = ((const struct unwinder *)unwinder)->thread;
    uint64_t offset = address - thread->stack_address;
    if (thread->stack.length < sizeof *word || offset > thread->stack.length - sizeof *word)
        return false;
    memcpy(word, thread->stack.bytes + offset, sizeof *word);
    return true;
}

static bool set_registers(struct dwfl_thread *state, void *context)
{
    const struct unwinder *unwinder = context;
    const struct thread_copy *thread = unwinder->thread;
    unwinder->libdw->dwfl_thread_state_register_pc(state, thread->pc);
    return unwinder->libdw->dwfl_thread_state_registers(state, 0, thread->register_count,
                                                        thread->registers);
}

int unwinder_open(struct unwinder *unwinder, int pid, struct error *error)
{
    static const struct dwfl_thread_callbacks from_copies = {
        list_no_threads, choose_thread, read_word, .set_initial_registers = set_registers};
    static struct dwfl_callbacks finders;
    const struct libdw *libdw = unwinder->libdw;
    finders.find_elf = libdw->dwfl_linux_proc_find_elf;
    finders.find_debuginfo = libdw->dwfl_standard_find_debuginfo;
    libdw->dwfl_end(unwinder->dwfl);
    struct dwfl *dwfl = unwinder->dwfl = libdw->dwfl_begin(&finders);
    int err = dwfl ? libdw->dwfl_linux_proc_report(dwfl, pid) : -1;
    if (err == 0 && libdw->dwfl_report_end(dwfl, NULL, NULL) == 0 &&
        libdw->dwfl_attach_state(dwfl, NULL, pid, &from_copies, unwinder))
        return 0;
    return error_set(error, -EIO, "cannot read its libraries: %s",
                     err > 0 ? strerror(err) : libdw->dwfl_errmsg(-1));
}

static struct text keep(struct unwinder *unwinder, const char *string)
{
    const struct text *kept = string_table_intern(&unwinder->names, text_of(string));
    return kept ? *kept : TEXT("");
}

static struct code_place look_up(struct unwinder *unwinder, struct dwfl_module *module,
                                 const char *library, uint64_t start, uint64_t address)
{
    const struct libdw *libdw = unwinder->libdw;
    const char *symbol = module ? libdw->dwfl_module_addrname(module, address) : NULL;
    char name[LONGEST_SYMBOL] = "";
    if (symbol) /* without its version */
        copy_text(name, sizeof name, (struct text){symbol, strcspn(symbol, "@")});
    else
        snprintf(name, sizeof name, "0x%" PRIx64, address - start);
    char *readable = demangle(name);
    struct dwfl_line *line = module ? libdw->dwfl_module_getsrc(module, address) : NULL;
    int number = 0;
    const char *source = line ? libdw->dwfl_lineinfo(line, NULL, &number, NULL, NULL, NULL) : NULL;
    bool has_source = source && number > 0;
    struct code_place place = {keep(unwinder, readable ? readable : name),
                               keep(unwinder, has_source ? source : library),
                               has_source ? number : 0};
    free(readable);
    return place;
}

static struct code_place place_of(struct unwinder *unwinder, uint64_t address)
{
    const struct libdw *libdw = unwinder->libdw;
    struct dwfl_module *module = libdw->dwfl_addrmodule(unwinder->dwfl, address);
    uint64_t start = 0;
    const char *library =
        module ? libdw->dwfl_module_info(module, NULL, &start, NULL, NULL, NULL, NULL, NULL) : "";
    int64_t *position = string_table_value(&unwinder->names, address - start, text_of(library));
    if (position && *position != 0)
        return unwinder->places.items[*position - 1];
    struct code_place place = look_up(unwinder, module, library, start, address);
    struct code_place *kept = position ? ARRAY_PUSH(&unwinder->places) : NULL;
    if (kept) {
        *kept = place;
        *position = (int64_t)unwinder->places.count;
    }
    return place;
}

struct walk {
    struct unwinder *unwinder;
    struct stack_dump *dump;
    frame_list *frames;
};

/* Anything but 0 ends the walk. */
static int add_frame(struct dwfl_frame *frame, void *context)
{
    const struct walk *walk = context;
    uint64_t pc;
    bool is_activation;
    if (!walk->unwinder->libdw->dwfl_frame_pc(frame, &pc, &is_activation))
        return 1;
    /* A return address is that of the instruction after the call. */
    stack_dump_add_frame(walk->dump, walk->frames, place_of(walk->unwinder, pc - !is_activation));
    return walk->dump->failed || walk->frames->count == MAX_NATIVE_FRAMES;
}

void unwinder_add_frames(struct unwinder *unwinder, const struct thread_copy *thread,
                         struct stack_dump *dump, frame_list *frames)
{
    unwinder->thread = thread;
    /* Many a whole stack ends with an error, at a frame that has no rule for its caller. */
    unwinder->libdw->dwfl_getthread_frames(unwinder->dwfl, thread->tid, add_frame,
                                           &(struct walk){unwinder, dump, frames});
}

void unwinder_free(struct unwinder *unwinder)
{
    unwinder->libdw->dwfl_end(unwinder->dwfl);
    string_table_free(&unwinder->names);
    free(unwinder->places.items);
}
