#define _GNU_SOURCE
#include "rivals.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent.h"
#include "clock.h"
#include "library.h"

#ifdef __x86_64__
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

#define MOST_SLOTS 128u
#define YIELD_WAIT (10000 * MS)

typedef int (*opening_fn)(void *, void *, void *, void *);

static _Atomic unsigned waiting;
static _Atomic opening_fn real[8];
static unsigned long long loads_seen;

static int give_way(size_t which, void *a, void *b, void *c, void *d)
{
    waiting++;
    agent_wait_until_out(YIELD_WAIT);
    int status = real[which](a, b, c, d);
    waiting--;
    return status;
}

#define HOOK(which) \
    static int hook##which(void *a, void *b, void *c, void *d) { return give_way(which, a, b, c, d); }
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
    opening_fn hook;
} openings[] = {
    { "cuptiSubscribe", hook0 },
    { "cuptiSubscribe_v2", hook1 },
    { "cuptiActivityRegisterCallbacks", hook2 },
    { "cuptiActivityRegisterCallbacks_v2", hook3 },
    { "cuptiActivityRegisterTimestampCallback", hook4 }, /* Kineto's first call in each profile */
    { "cuptiActivitySetAttribute", hook5 },
    { "cuptiActivityEnable", hook6 },
    { "cuptiActivityEnable_v2", hook7 },
};
#define OPENINGS (sizeof openings / sizeof *openings)

static struct slot {
    _Atomic uintptr_t *address;
    uintptr_t before, hook;
    bool read_only;
} slots[MOST_SLOTS];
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

static uintptr_t value_of(const struct object *object, int64_t tag)
{
    for (const ElfW(Dyn) *entry = object->dynamic; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* The loader has relocated these in place, unless the section is read-only. */
static const void *table_of(const struct object *object, int64_t tag)
{
    uintptr_t value = value_of(object, tag);
    return (const void *)(value && value < object->base ? value + object->base : value);
}

static int find_user(struct dl_phdr_info *info, size_t size, void *found)
{
    (void)size;
    struct object *object = found;
    object->base = info->dlpi_addr;
    object->end = object->protected_start = object->protected_end = 0;
    object->dynamic = NULL;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = object->base + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_DYNAMIC)
            object->dynamic = (const void *)start;
        if (part->p_type == PT_GNU_RELRO)
            object->protected_start = page_of(start), object->protected_end = page_of(end);
        if (part->p_type == PT_LOAD && end > object->end)
            object->end = end;
    }
    const char *strings = object->dynamic ? table_of(object, DT_STRTAB) : NULL;
    for (const ElfW(Dyn) *entry = object->dynamic; strings && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED && library_is_cupti(strings + entry->d_un.d_val)) {
            snprintf(object->path, sizeof object->path, "%s", info->dlpi_name);
            return object->skip-- == 0;
        }
    }
    return 0;
}

/* One aligned store, so a thread that calls meanwhile gets one function or the other. */
static void replace(const struct slot *slot, uintptr_t expected, uintptr_t value)
{
    void *page = (void *)page_of((uintptr_t)slot->address);
    if (slot->read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0)
        return;
    atomic_compare_exchange_strong(slot->address, &expected, value);
    if (slot->read_only)
        mprotect(page, 1, PROT_READ);
}

static void divert(const struct object *object, uintptr_t address, size_t which)
{
    struct slot slot = {
        .address = (_Atomic uintptr_t *)address,
        .hook = (uintptr_t)openings[which].hook,
        .read_only = object->protected_start <= address && address < object->protected_end,
    };
    slot.before = *slot.address;
    /* Anything else was put there by another tool, and is left to it. */
    bool unbound = object->base < slot.before && slot.before < object->end;
    if (slot_count < MOST_SLOTS && real[which] && (unbound || slot.before == (uintptr_t)real[which])) {
        slots[slot_count++] = slot;
        replace(&slot, slot.before, slot.hook);
    }
}

static void divert_imports(const struct object *object, int64_t table, int64_t bytes)
{
    const ElfW(Rela) *entries = table_of(object, table);
    const ElfW(Sym) *symbols = table_of(object, DT_SYMTAB);
    const char *strings = table_of(object, DT_STRTAB);
    size_t count = entries && symbols ? value_of(object, bytes) / sizeof *entries : 0;
    for (const ElfW(Rela) *entry = entries; count--; entry++) {
        if (!IS_IMPORT(ELF64_R_TYPE(entry->r_info)))
            continue;
        const ElfW(Sym) *symbol = symbols + ELF64_R_SYM(entry->r_info);
        for (size_t which = 0; symbol->st_shndx == SHN_UNDEF && which < OPENINGS; which++)
            if (strcmp(strings + symbol->st_name, openings[which].name) == 0)
                divert(object, object->base + entry->r_offset, which);
    }
}

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

void rivals_watch(void)
{
    unsigned long long loads = 0;
    dl_iterate_phdr(count_loads, &loads);
    if (loads == loads_seen || waiting)
        return;
    loads_seen = loads;
    for (size_t which = 0; which < OPENINGS; which++)
        real[which] = (opening_fn)dlsym(api.library, openings[which].name);
    struct object object, pinned;
    for (size_t passed = 0; object.skip = passed, dl_iterate_phdr(find_user, &object); passed++) {
        /* This waits for a library that is still being relocated, and keeps it loaded for good. */
        void *handle = dlopen(object.path[0] ? object.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        pinned.skip = passed;
        if (handle && dl_iterate_phdr(find_user, &pinned) && strcmp(pinned.path, object.path) == 0) {
            divert_imports(&pinned, DT_JMPREL, DT_PLTRELSZ);
            divert_imports(&pinned, DT_RELA, DT_RELASZ);
        }
    }
}

void rivals_unwatch(void)
{
    loads_seen = 0;
    while (slot_count) {
        const struct slot *slot = &slots[--slot_count];
        replace(slot, slot->hook, slot->before);
    }
}

bool rivals_waiting(void)
{
    return waiting;
}
