/* Maps numbers that count up, such as correlation ids, to values. It keeps the latest, and never makes a thread wait. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define RECENT_SLOTS (1u << 17)

struct recent {
    struct recent_slot {
        _Atomic uint64_t key, value;
    } slots[RECENT_SLOTS];
};

/* A key's high half names a series and its low half counts, so that neighbours share a page and never a slot. */
static inline struct recent_slot *recent_slot(struct recent *table, uint64_t key)
{
    return &table->slots[((key >> 32) * 40503 + key) % RECENT_SLOTS];
}

static inline void recent_put(struct recent *table, uint64_t key, uint64_t value)
{
    struct recent_slot *slot = recent_slot(table, key);
    atomic_store_explicit(&slot->key, 0, memory_order_release);
    atomic_store_explicit(&slot->value, value, memory_order_release);
    atomic_store_explicit(&slot->key, key, memory_order_release);
}

/* Returns the key's value, or 0 if it has none or has been overwritten. */
static inline uint64_t recent_get(struct recent *table, uint64_t key)
{
    struct recent_slot *slot = recent_slot(table, key);
    uint64_t before = slot->key, value = slot->value;
    return before == key && slot->key == key ? value : 0;
}
