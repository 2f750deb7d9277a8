/* Keeps the entries in an area that only grows, under an open-addressed index. */
#define _GNU_SOURCE
#include "entries.h"

#include "../core/hash.h"
#include "../core/pages.h"

#define SLOTS (1u << 17)
#define MAX_PROBES 64u
#define FIRST_ID 8u /* so that no entry has the id SHM_NONE */

static const struct {
    uint32_t count, bytes;
} limits[ENTRY_CLASSES] = {
    [ENTRY_NAME] = { 16384, 6u << 20 },
    [ENTRY_RANGE] = { 8192, 2u << 20 },
    [ENTRY_SITE] = { 57344, SHM_ENTRY_BYTES - (8u << 20) - FIRST_ID },
};

static struct slot {
    _Atomic uint64_t key;
    _Atomic uint32_t id; /* SHM_NONE for a moment after the key is set */
} *slots;
static char *area;
static _Atomic uint32_t area_used;
static struct {
    _Atomic uint32_t count, bytes;
    _Atomic bool is_full;
} used[ENTRY_CLASSES];
static uint32_t kept_count, kept_bytes; /* all are of ENTRY_SITE */

bool entries_open(struct shared_memory *shm)
{
    if (!slots)
        slots = pages_reserve(SLOTS * sizeof *slots);
    entries_close();
    area = shm->entries;
    area_used = FIRST_ID + kept_bytes;
    for (size_t class = 0; class < ENTRY_CLASSES; class++) {
        used[class].count = used[class].bytes = 0;
        used[class].is_full = false;
    }
    used[ENTRY_SITE].count = kept_count;
    used[ENTRY_SITE].bytes = kept_bytes;
    return slots;
}

bool entries_keep(void)
{
    if (used[ENTRY_SITE].count > limits[ENTRY_SITE].count / 2 || area_used > limits[ENTRY_SITE].bytes / 2)
        return false;
    kept_count = used[ENTRY_SITE].count, kept_bytes = area_used - FIRST_ID;
    return true;
}

size_t entries_kept_bytes(void)
{
    return kept_bytes ? FIRST_ID + kept_bytes : 0;
}

void entries_close(void)
{
    pages_clear(slots, SLOTS * sizeof *slots);
}

static struct slot *slot_at(uint64_t key, uint32_t probe)
{
    return &slots[((key >> 40) + probe) % SLOTS];
}

uint32_t entries_find(uint64_t key)
{
    key |= 1;
    for (uint32_t probe = 0; probe < MAX_PROBES; probe++) {
        uint64_t held = slot_at(key, probe)->key;
        if (held == key || !held)
            return held ? slot_at(key, probe)->id : SHM_NONE;
    }
    return SHM_NONE;
}

static void publish(uint64_t key, uint32_t id)
{
    key |= 1;
    for (uint32_t probe = 0; probe < MAX_PROBES; probe++) {
        uint64_t held = 0;
        if (atomic_compare_exchange_strong(&slot_at(key, probe)->key, &held, key))
            slot_at(key, probe)->id = id;
        if (!held || held == key)
            return;
    }
}

uint32_t entries_add(enum entry_class class, uint64_t key, const void *content, size_t size)
{
    uint32_t padded = ((uint32_t)size + 8) & ~7u; /* with a zero after it, which ends a string */
    if (used[class].is_full || used[class].count++ >= limits[class].count
        || (used[class].bytes += padded) > limits[class].bytes) {
        used[class].is_full = true;
        return SHM_NONE;
    }
    uint32_t id = atomic_fetch_add(&area_used, padded);
    memcpy(area + id, content, size);
    area[id + size] = '\0';
    publish(key, id);
    return id;
}

bool entries_are_full(enum entry_class class)
{
    return used[class].is_full;
}

const void *entries_content(uint32_t id)
{
    return area + id;
}

uint32_t entries_intern(enum entry_class class, const void *content, size_t size)
{
    uint64_t key = hash(0, content, size);
    uint32_t id = entries_find(key);
    return id ? id : entries_add(class, key, content, size);
}

/* By content: CUPTI may reuse a name's address once its module is unloaded. */
uint32_t entries_intern_text(enum entry_class class, const char *text)
{
    return text ? entries_intern(class, text, strnlen(text, MAX_NAME_LENGTH)) : SHM_NONE;
}
