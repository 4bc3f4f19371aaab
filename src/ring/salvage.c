#include "ring/salvage.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/wipe_on_fork.h"

#define PLACEHOLDER "(damaged)"

/* The words of an entry in the ring's copy of the names. names.c leaves the first one 0. */
enum { ENTRY_START, ENTRY_LENGTH, ENTRY_TEXT };
enum {
    NAME_WORDS = NAMES_SIZE / sizeof(uint32_t),
    PLACEHOLDER_NAME = NAME_WORDS - ENTRY_TEXT - sizeof PLACEHOLDER, /* it fits at the end */
    SHORT_NAME_LENGTH = 64,
    NO_NAME = UINT16_MAX, /* in place of a count of lines */
};

int salvage_init(struct salvage *salvage, struct ring *ring, int fd, int64_t size)
{
    *salvage = (struct salvage){.fd = fd, .size = size, .ring = ring, .now = clock_pair_now()};
    salvage->oldest_ticks = salvage->now.ticks;
    salvage->name_lines = zeroed_pages(NAME_WORDS * sizeof *salvage->name_lines);
    return salvage->name_lines ? 0 : -ENOMEM;
}

void salvage_free(struct salvage *salvage)
{
    if (salvage->name_lines)
        munmap(salvage->name_lines, NAME_WORDS * sizeof *salvage->name_lines);
}

void salvage_read(int fd, void *to, size_t size, off_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = pread(fd, (char *)to + done, size - done, offset + (off_t)done);
        if (got == 0 || (got < 0 && errno != EINTR))
            break;
        done += (size_t)MAX(got, 0);
    }
    memset((char *)to + done, 0, size - done);
}

sidetrace_name salvage_placeholder(struct salvage *salvage)
{
    uint32_t *entry = salvage->ring->names + PLACEHOLDER_NAME;
    entry[ENTRY_LENGTH] = sizeof PLACEHOLDER - 1;
    memcpy(entry + ENTRY_TEXT, PLACEHOLDER, sizeof PLACEHOLDER);
    salvage->is_damaged = true;
    return PLACEHOLDER_NAME;
}

static bool is_entry(const uint32_t *entry, struct text text)
{
    if (entry[ENTRY_START] != 0 || entry[ENTRY_LENGTH] != text.length)
        return false;
    /* A wrong length runs into the next entry. So long names cannot overlap, and their sum is
     * bounded. */
    size_t words = text.length > SHORT_NAME_LENGTH ? text.length / sizeof *entry : 0;
    for (size_t word = 0; word < words; word++)
        if (entry[ENTRY_TEXT + word] == 0)
            return false;
    return true;
}

/* NO_NAME, or its lines up to more than a record can have arguments. */
static size_t lines_of(struct salvage *salvage, uint64_t name)
{
    if (name == 0 || name > NAME_WORDS - ENTRY_TEXT)
        return name == 0 ? 1 : NO_NAME;
    uint16_t *lines = &salvage->name_lines[name];
    if (*lines != 0)
        return *lines;
    struct text text = names_text((sidetrace_name)name);
    if (!is_entry(salvage->ring->names + name, text))
        return *lines = NO_NAME;
    if (text.length == 0) { /* zeros look like this one, but a sound table has it only once */
        salvage_expect(salvage, salvage->empty_name == 0);
        salvage->empty_name = (sidetrace_name)name;
    }
    *lines = 1;
    for (size_t at = 0; at < text.length && *lines <= RECORD_MAX_ARGS; at++)
        *lines += text.bytes[at] == '\n';
    return *lines;
}

sidetrace_name salvage_name(struct salvage *salvage, uint64_t name)
{
    return lines_of(salvage, name) != NO_NAME ? (sidetrace_name)name : salvage_placeholder(salvage);
}

bool salvage_is_head(const struct salvage *salvage, const struct slot *head, const struct slot *end)
{
    return head->kind < RECORD_KINDS && head->activity <= ACTIVITY_PAUSE &&
           head->following < end - head && head->value <= salvage->now.ticks;
}

static bool text_fits(const struct slot *slot, const struct slot *end)
{
    return slot->value <= (size_t)(end - slot - 1) * sizeof *slot;
}

/* How many arguments a reader makes of it; more than a record can have if it is damaged. */
static size_t count_arg(struct salvage *salvage, const struct slot *arg, const struct slot *end)
{
    unsigned type = arg->kind & ~(unsigned)SLOT_INTERNED;
    if (arg->kind == (ARG_BUNDLE | SLOT_INTERNED)) {
        size_t lines = lines_of(salvage, arg->id);
        return lines == lines_of(salvage, arg->value) ? lines : NO_NAME;
    }
    bool is_sound = arg->kind & SLOT_INTERNED ? arg_is_text(type)
                    : arg_is_text(type)       ? text_fits(arg, end)
                                              : type <= ARG_LAST_TYPE;
    return is_sound ? 1 : NO_NAME;
}

static bool is_field(unsigned kind, size_t field, const struct slot *arg)
{
    return kind == RECORD_TIMED && field == TIMED_ROW
               ? (arg->kind & ~SLOT_INTERNED) == SIDETRACE_ARG_TEXT
               : arg->kind == SIDETRACE_ARG_INT;
}

bool salvage_has_body(struct salvage *salvage, const struct slot *head)
{
    const struct slot *end = head + 1 + head->following;
    if (head->kind == RECORD_END)
        return head->following == 0 && head->id != 0;
    if (head->id == 0 &&
        (head->following == 0 || head[1].kind != SIDETRACE_ARG_TEXT || !text_fits(head + 1, end)))
        return false;
    size_t fields = record_field_count(head->kind);
    int64_t values[RECORD_MAX_FIELDS] = {0};
    size_t count = 0;
    for (const struct slot *arg = slot_first_arg(head); arg < end; arg = slot_after_arg(arg)) {
        if (count < fields && !is_field(head->kind, count, arg))
            return false;
        if (count < fields)
            values[count] = (int64_t)arg->value;
        count += count_arg(salvage, arg, end);
        if (count > RECORD_MAX_ARGS)
            return false;
    }
    return count >= fields && record_fields_are_valid(head->kind, values);
}

void salvage_record_names(struct salvage *salvage, struct slot *head)
{
    if (head->kind == RECORD_END)
        return;
    head->id = salvage_name(salvage, head->id);
    for (struct slot *arg = head + (slot_first_arg(head) - head); arg <= head + head->following;
         arg += slot_after_arg(arg) - arg) {
        arg->id = salvage_name(salvage, arg->id);
        if (arg->kind & SLOT_INTERNED)
            arg->value = salvage_name(salvage, arg->value);
    }
}
