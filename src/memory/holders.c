#include "memory/holders.h"

#include "base/arithmetic.h"
#include "base/escape.h"
#include "base/json_emit.h"
#include "base/map.h"
#include "record/names.h"

#define MAX_FIGURE (INT64_C(1) << 60)
/* A failure is the snapshot's matter for so long, or until the next step. */
#define FAILURE_LASTS_NS (5 * SECOND)
/* It must fit in one record. */
#define MAX_JSON (768 * KIB)
enum { LONGEST_NAME = 1024 };

static bool is_figure(int64_t number)
{
    return number >= 0 && number <= MAX_FIGURE;
}

static bool is_sound(const struct block_owner *owner, int64_t bytes)
{
    return bytes > 0 && is_figure(bytes) && owner->device < MEMORY_DEVICES &&
           owner->phase < MEMORY_PHASES && owner->kind < TOLD_KINDS;
}

struct tally {
    ARRAY(struct holder) holders;
    struct map positions; /* from an owner to a position plus one, and from its steps to 1 */
};

static bool add_block(struct tally *tally, const struct block *block)
{
    uint64_t key = hash_text((struct text){(const char *)&block->owner, sizeof block->owner});
    uint64_t position = map_get(&tally->positions, key);
    struct holder *holder =
        position ? &tally->holders.items[position - 1] : ARRAY_PUSH(&tally->holders);
    if (!holder || (position == 0 && !map_put(&tally->positions, key, tally->holders.count)))
        return false;
    if (position == 0)
        *holder = (struct holder){block->owner, .first_step = INT64_MAX, .last_step = -1};
    holder->bytes = saturating_add(holder->bytes, block->bytes);
    holder->blocks++;
    if (block->step <= holder->first_step)
        holder->oldest_bytes = saturating_add(
            block->step == holder->first_step ? holder->oldest_bytes : 0, block->bytes);
    if (block->step >= holder->last_step)
        holder->newest_bytes = saturating_add(
            block->step == holder->last_step ? holder->newest_bytes : 0, block->bytes);
    holder->first_step = MIN(holder->first_step, block->step);
    holder->last_step = MAX(holder->last_step, block->step);
    uint64_t of_step = hash_add(key, block->step + 1);
    holder->steps += map_get(&tally->positions, of_step) == 0;
    return map_put(&tally->positions, of_step, 1);
}

static int largest_first(const void *left, const void *right)
{
    return compare_integers(((const struct holder *)right)->bytes,
                            ((const struct holder *)left)->bytes);
}

bool holders_count(struct memory_account *account, const struct block_table *table)
{
    struct tally tally = {0};
    bool is_ok = true;
    for (size_t at = 0; is_ok && at < MIN(table->used, MAX_BLOCKS); at++) {
        const struct block *block = &table->blocks[at];
        if (is_sound(&block->owner, block->bytes) && is_figure(block->step))
            is_ok = add_block(&tally, block);
    }
    if (is_ok) {
        account->step = table->step;
        account->request = table->newest;
        account->count = (uint32_t)MIN(tally.holders.count, MAX_HOLDERS);
        memcpy(account->devices, table->devices, sizeof table->devices);
    }
    if (is_ok && tally.holders.count > 0) {
        qsort(tally.holders.items, tally.holders.count, sizeof(struct holder), largest_first);
        memcpy(account->holders, tally.holders.items, account->count * sizeof(struct holder));
        for (size_t at = account->count; at < tally.holders.count; at++) {
            const struct holder *small = &tally.holders.items[at];
            struct device_memory *device = &account->devices[small->owner.device];
            device->unlisted = saturating_add(device->unlisted, small->bytes);
        }
    }
    free(tally.holders.items);
    map_free(&tally.positions);
    return is_ok;
}

static void emit_device(struct json_emitter *json, unsigned device)
{
    json_emit_integer(json, DEVICE_TYPE_KEY, device == 0 ? DEVICE_TYPE_CPU : DEVICE_TYPE_CUDA);
    json_emit_integer(json, DEVICE_ID_KEY, (int64_t)device - 1);
}

static void emit_name(struct json_emitter *json, const char *key, sidetrace_name name)
{
    if (name != 0)
        json_emit_text(json, key, utf8_start(names_text(name), LONGEST_NAME));
}

static void emit_owner(struct json_emitter *json, const struct block_owner *owner, int64_t bytes)
{
    emit_device(json, owner->device);
    json_emit_integer(json, BYTES_KEY, bytes);
    emit_name(json, PLACE_KEY, owner->place);
    emit_name(json, LIBRARY_PLACE_KEY, owner->library_place);
    emit_name(json, MODULE_KEY, owner->module);
    emit_name(json, OPERATOR_KEY, owner->operator_name);
    json_emit_string(json, PHASE_KEY, memory_phase_name(owner->phase));
    if (owner->kind != MEMORY_UNKNOWN)
        json_emit_string(json, KIND_KEY, memory_kind_name(owner->kind));
}

static void emit_holders(struct json_emitter *json, const struct memory_account *account)
{
    json_emit_array(json, "holders");
    for (size_t at = 0; at < MIN(account->count, MAX_HOLDERS); at++) {
        const struct holder *holder = &account->holders[at];
        if (!is_sound(&holder->owner, holder->bytes) || json->out->length > MAX_JSON)
            continue;
        json_emit_object(json, NULL);
        emit_owner(json, &holder->owner, holder->bytes);
        json_emit_integer(json, "Blocks", holder->blocks);
        json_emit_integer(json, "Steps", holder->steps);
        json_emit_integer(json, "Oldest age",
                          saturating_subtract(account->step, holder->first_step));
        json_emit_integer(json, "Oldest bytes", holder->oldest_bytes);
        json_emit_integer(json, "Newest age",
                          saturating_subtract(account->step, holder->last_step));
        json_emit_integer(json, "Newest bytes", holder->newest_bytes);
        json_end_object(json);
    }
    json_end_array(json);
}

static int64_t recent_growth(const struct device_memory *device)
{
    return saturating_subtract(device->latest.bytes, device->older[0].bytes) /
           MAX(saturating_subtract(device->latest.step, device->older[0].step), 1);
}

static void emit_account(struct json_emitter *json, const struct memory_account *account,
                         const char *request_key)
{
    json_emit_object(json, NULL);
    json_emit_array(json, "devices");
    for (unsigned at = 0; at < MEMORY_DEVICES; at++) {
        const struct device_memory *device = &account->devices[at];
        if (device->allocated == 0 || !is_figure(device->allocated))
            continue;
        json_emit_object(json, NULL);
        emit_device(json, at);
        json_emit_integer(json, ALLOCATED_KEY, device->allocated);
        json_emit_integer(json, "Unlisted", device->unlisted);
        json_emit_integer(json, LIMIT_KEY, device->limit);
        json_emit_integer(json, "Recent growth", recent_growth(device));
        json_end_object(json);
    }
    json_end_array(json);
    emit_holders(json, account);
    if (is_sound(&account->request.owner, MIN(account->request.bytes, MAX_FIGURE))) {
        json_emit_object(json, request_key);
        emit_owner(json, &account->request.owner, account->request.bytes);
        json_end_object(json);
    }
    json_end_object(json);
}

bool holders_describe(struct buffer *json, const struct block_table *table, bool is_of_failure)
{
    if (table->magic != BLOCK_TABLE_MAGIC)
        return false;
    struct json_emitter emitter = json_compact(json, json_add_ascii);
    if (table->failed_ns > 0 &&
        (is_of_failure || (table->at_failure.step == table->step &&
                           monotonic_ns() - table->failed_ns < FAILURE_LASTS_NS))) {
        emit_account(&emitter, &table->at_failure, "failed");
        return !json->failed;
    }
    struct memory_account *account = malloc(sizeof *account);
    bool is_ok = account && holders_count(account, table);
    if (is_ok)
        emit_account(&emitter, account, "newest");
    free(account);
    return is_ok && !json->failed;
}
