/* Stores a node list as one entry, whose id and length make its number, under an open-addressed index of handles. */
#define _GNU_SOURCE
#include "graph_table.h"

#include "../core/hash.h"
#include "../core/pages.h"
#include "../record/entries.h"

#define SLOTS (4 * MAX_GRAPHS)
#define MAX_PROBES 64u

static struct slot {
    _Atomic uintptr_t handle; /* never removed, since the driver uses addresses again */
    _Atomic uint64_t node_list;
} *_Atomic slots;

uint16_t graph_table_signature(enum record_kind kind, const uint32_t grid[3], const uint32_t block[3])
{
    if (kind != KIND_KERNEL)
        return (uint16_t)kind;
    return (uint16_t)(hash(hash(0, grid, 3 * sizeof *grid), block, 3 * sizeof *block) | 0x8000);
}

uint64_t graph_table_store(const struct graph_node *nodes, size_t count)
{
    if (!slots)
        slots = pages_reserve(SLOTS * sizeof *slots);
    uint32_t id = slots ? entries_intern(ENTRY_SITE, nodes, count * sizeof *nodes) : SHM_NONE;
    return id && entries_keep() ? (uint64_t)count << 32 | id : 0;
}

size_t graph_table_count(uint64_t node_list)
{
    return node_list >> 32;
}

/* The driver runs some copies and memsets as kernels of its own, such as memcpy32_post. */
static enum record_kind find_node_kind(const struct shm_record *record)
{
    const char *name = record->name ? entries_content(record->name) : "";
    return strncmp(name, "memcpy", 6) == 0 ? KIND_COPY : strncmp(name, "memset", 6) == 0 ? KIND_MEMSET : record->kind;
}

struct graph_node graph_table_find_node(uint64_t node_list, const struct shm_record *record)
{
    uint32_t index = (uint32_t)record->node;
    if (index >= graph_table_count(node_list))
        return (struct graph_node){ 0 };
    struct graph_node node = ((const struct graph_node *)entries_content((uint32_t)node_list))[index];
    bool is_same = node.signature == graph_table_signature(record->kind, record->grid, record->block)
        || node.signature == graph_table_signature(find_node_kind(record), record->grid, record->block);
    return is_same && node.site < SHM_ENTRY_BYTES ? node : (struct graph_node){ 0 };
}

/* Returns a handle's slot, or NULL. With `adds`, it takes a free one if it has none. */
static struct slot *find_slot(const void *handle, bool adds)
{
    uintptr_t key = (uintptr_t)handle;
    for (uint64_t probe = 0; slots && key && probe < MAX_PROBES; probe++) {
        struct slot *slot = &slots[(hash_word(0, key) + probe) % SLOTS];
        uintptr_t held = slot->handle;
        if (!held && !adds)
            break;
        if ((!held && atomic_compare_exchange_strong(&slot->handle, &held, key)) || held == key)
            return slot;
    }
    return NULL;
}

void graph_table_put(const void *handle, uint64_t node_list)
{
    struct slot *slot = find_slot(handle, node_list);
    if (slot)
        slot->node_list = node_list;
}

uint64_t graph_table_get(const void *handle)
{
    struct slot *slot = find_slot(handle, false);
    return slot ? slot->node_list : 0;
}
