/* Hooks other libraries' calls to CUPTI by diverting their imports. */
#define _GNU_SOURCE
#include "other_profilers.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "../core/agent.h"
#include "../core/clock.h"
#include "../core/imports.h"
#include "../cupti/loader.h"

#define MAX_SLOTS 128u
#define YIELD_TIMEOUT (10000 * MS)

typedef int (*hooked_fn)(void *, void *, void *, void *);

static _Atomic unsigned waiting;
static _Atomic hooked_fn originals[8];
static unsigned long long loads_seen;

static int yield_and_call(size_t hook_id, void *a, void *b, void *c, void *d)
{
    waiting++;
    agent_wait_until_out_of_cupti(YIELD_TIMEOUT);
    int status = originals[hook_id](a, b, c, d);
    waiting--;
    return status;
}

#define HOOK(hook_id) \
    static int hook##hook_id(void *a, void *b, void *c, void *d) { return yield_and_call(hook_id, a, b, c, d); }
HOOK(0)
HOOK(1)
HOOK(2)
HOOK(3)
HOOK(4)
HOOK(5)
HOOK(6)
HOOK(7)

static const struct {
    const char *name;
    hooked_fn hook;
} hooks[] = {
    { "cuptiSubscribe", hook0 },
    { "cuptiSubscribe_v2", hook1 },
    { "cuptiActivityRegisterCallbacks", hook2 },
    { "cuptiActivityRegisterCallbacks_v2", hook3 },
    { "cuptiActivityRegisterTimestampCallback", hook4 }, /* Kineto's first call in each profile */
    { "cuptiActivitySetAttribute", hook5 },
    { "cuptiActivityEnable", hook6 },
    { "cuptiActivityEnable_v2", hook7 },
};
#define HOOK_COUNT (sizeof hooks / sizeof *hooks)

static struct slot {
    struct import import;
    uintptr_t hook;
} slots[MAX_SLOTS];
static size_t slot_count;

static bool uses_cupti(const char *path, const char *needed)
{
    (void)path;
    return loader_is_cupti_path(needed);
}

static void hook_import(void *library, const char *name, const struct import *import)
{
    (void)library;
    for (size_t hook_id = 0; hook_id < HOOK_COUNT && slot_count < MAX_SLOTS; hook_id++) {
        uintptr_t original = (uintptr_t)originals[hook_id], hook = (uintptr_t)hooks[hook_id].hook;
        /* Anything else was put there by another tool, and is left to it. */
        if (strcmp(name, hooks[hook_id].name) == 0 && original && (!import->is_bound || import->found == original)) {
            slots[slot_count++] = (struct slot){ *import, hook };
            imports_replace(import, import->found, hook);
        }
    }
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

void other_profilers_hook(void)
{
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads == loads_seen || waiting)
        return;
    loads_seen = loads;
    for (size_t hook_id = 0; hook_id < HOOK_COUNT; hook_id++)
        originals[hook_id] = (hooked_fn)dlsym(cupti.library, hooks[hook_id].name);
    imports_visit(uses_cupti, hook_import);
}

void other_profilers_unhook(void)
{
    loads_seen = 0;
    while (slot_count) {
        const struct slot *slot = &slots[--slot_count];
        imports_replace(&slot->import, slot->hook, slot->import.found);
    }
}

bool other_profilers_waiting(void)
{
    return waiting;
}
