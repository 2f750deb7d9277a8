/* Hooks other libraries' calls to CUPTI by patching their global offset tables. */
#define _GNU_SOURCE
#include "other_profilers.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../core/agent.h"
#include "../core/clock.h"
#include "../cupti/loader.h"

#ifdef __x86_64__
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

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
    _Atomic uintptr_t *address;
    uintptr_t original, hook;
    bool read_only;
} slots[MAX_SLOTS];
static size_t slot_count;

struct object {
    size_t skip; /* how many earlier users of CUPTI to pass over */
    char path[PATH_MAX];
    uintptr_t base, end, protected_start, protected_end;
    const ElfW(Dyn) *dynamic;
};

static uintptr_t page_of(uintptr_t address)
{
    return address & ~((uintptr_t)getpagesize() - 1);
}

static uintptr_t dynamic_value(const struct object *object, int64_t tag)
{
    for (const ElfW(Dyn) *entry = object->dynamic; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* The loader has relocated these in place, unless the section is read-only. */
static const void *dynamic_table(const struct object *object, int64_t tag)
{
    uintptr_t value = dynamic_value(object, tag);
    return (const void *)(value && value < object->base ? value + object->base : value);
}

static int find_cupti_user(struct dl_phdr_info *info, size_t size, void *found)
{
    (void)size;
    struct object *object = found;
    object->base = info->dlpi_addr;
    object->end = object->protected_start = object->protected_end = 0;
    object->dynamic = NULL;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        uintptr_t start = object->base + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_DYNAMIC)
            object->dynamic = (const void *)start;
        if (segment->p_type == PT_GNU_RELRO)
            object->protected_start = page_of(start), object->protected_end = page_of(end);
        if (segment->p_type == PT_LOAD && end > object->end)
            object->end = end;
    }
    const char *strings = object->dynamic ? dynamic_table(object, DT_STRTAB) : NULL;
    for (const ElfW(Dyn) *entry = object->dynamic; strings && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED && loader_is_cupti_path(strings + entry->d_un.d_val)) {
            snprintf(object->path, sizeof object->path, "%s", info->dlpi_name);
            return object->skip-- == 0;
        }
    }
    return 0;
}

/* One aligned store, so a thread that calls meanwhile gets one function or the other. */
static void patch_slot(const struct slot *slot, uintptr_t expected, uintptr_t value)
{
    void *page = (void *)page_of((uintptr_t)slot->address);
    if (slot->read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0)
        return;
    atomic_compare_exchange_strong(slot->address, &expected, value);
    if (slot->read_only)
        mprotect(page, 1, PROT_READ);
}

static void hook_slot(const struct object *object, uintptr_t address, size_t hook_id)
{
    struct slot slot = {
        .address = (_Atomic uintptr_t *)address,
        .hook = (uintptr_t)hooks[hook_id].hook,
        .read_only = object->protected_start <= address && address < object->protected_end,
    };
    slot.original = *slot.address;
    /* Anything else was put there by another tool, and is left to it. */
    bool unbound = object->base < slot.original && slot.original < object->end;
    if (slot_count < MAX_SLOTS && originals[hook_id] && (unbound || slot.original == (uintptr_t)originals[hook_id])) {
        slots[slot_count++] = slot;
        patch_slot(&slot, slot.original, slot.hook);
    }
}

static void hook_imports(const struct object *object, int64_t table, int64_t bytes)
{
    const ElfW(Rela) *entries = dynamic_table(object, table);
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *strings = dynamic_table(object, DT_STRTAB);
    size_t count = entries && symbols ? dynamic_value(object, bytes) / sizeof *entries : 0;
    for (const ElfW(Rela) *entry = entries; count--; entry++) {
        if (!IS_IMPORT(ELF64_R_TYPE(entry->r_info)))
            continue;
        const ElfW(Sym) *symbol = symbols + ELF64_R_SYM(entry->r_info);
        for (size_t hook_id = 0; symbol->st_shndx == SHN_UNDEF && hook_id < HOOK_COUNT; hook_id++)
            if (strcmp(strings + symbol->st_name, hooks[hook_id].name) == 0)
                hook_slot(object, object->base + entry->r_offset, hook_id);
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
    struct object object, pinned;
    for (size_t passed = 0; object.skip = passed, dl_iterate_phdr(find_cupti_user, &object); passed++) {
        /* This waits for a library that is still being relocated, and keeps it loaded for good. */
        void *handle = dlopen(object.path[0] ? object.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        pinned.skip = passed;
        if (handle && dl_iterate_phdr(find_cupti_user, &pinned) && strcmp(pinned.path, object.path) == 0) {
            hook_imports(&pinned, DT_JMPREL, DT_PLTRELSZ);
            hook_imports(&pinned, DT_RELA, DT_RELASZ);
        }
    }
}

void other_profilers_unhook(void)
{
    loads_seen = 0;
    while (slot_count) {
        const struct slot *slot = &slots[--slot_count];
        patch_slot(slot, slot->hook, slot->original);
    }
}

bool other_profilers_waiting(void)
{
    return waiting;
}
