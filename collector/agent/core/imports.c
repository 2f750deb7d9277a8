/* Reads each library's own relocations, so it needs no file. */
#define _GNU_SOURCE
#include "imports.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "segments.h"

#ifdef __x86_64__
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#endif

struct object {
    import_filter filter;
    size_t skip; /* how many of the filter's matches come before it */
    char path[PATH_MAX];
    struct dl_phdr_info segments;
    uintptr_t base, protected_start, protected_end;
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

static int find_object(struct dl_phdr_info *info, size_t size, void *found)
{
    (void)size;
    struct object *object = found;
    object->base = info->dlpi_addr;
    object->segments.dlpi_addr = info->dlpi_addr;
    object->segments.dlpi_phdr = info->dlpi_phdr, object->segments.dlpi_phnum = info->dlpi_phnum;
    object->protected_start = object->protected_end = 0;
    object->dynamic = NULL;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        uintptr_t start = object->base + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_DYNAMIC)
            object->dynamic = (const void *)start;
        if (segment->p_type == PT_GNU_RELRO)
            object->protected_start = page_of(start), object->protected_end = page_of(end);
    }
    const char *strings = object->dynamic ? dynamic_table(object, DT_STRTAB) : NULL;
    for (const ElfW(Dyn) *entry = object->dynamic; strings && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_NEEDED && object->filter(info->dlpi_name, strings + entry->d_un.d_val)) {
            snprintf(object->path, sizeof object->path, "%s", info->dlpi_name);
            return object->skip-- == 0;
        }
    }
    return 0;
}

static void visit_table(const struct object *object, void *library, int64_t table, int64_t bytes, import_visitor visit)
{
    const ElfW(Rela) *entries = dynamic_table(object, table);
    const ElfW(Sym) *symbols = dynamic_table(object, DT_SYMTAB);
    const char *strings = dynamic_table(object, DT_STRTAB);
    size_t count = entries && symbols ? dynamic_value(object, bytes) / sizeof *entries : 0;
    for (const ElfW(Rela) *entry = entries; count--; entry++) {
        const ElfW(Sym) *symbol = symbols + ELF64_R_SYM(entry->r_info);
        if (!IS_IMPORT(ELF64_R_TYPE(entry->r_info)) || symbol->st_shndx != SHN_UNDEF)
            continue;
        uintptr_t address = object->base + entry->r_offset;
        struct import import = { .address = (_Atomic uintptr_t *)address };
        import.found = *import.address;
        import.is_bound = !segment_of(&object->segments, import.found, 1, PF_X);
        import.is_read_only = object->protected_start <= address && address < object->protected_end;
        visit(library, strings + symbol->st_name, &import);
    }
}

void imports_visit(import_filter filter, import_visitor visit)
{
    struct object object = { .filter = filter }, pinned = object;
    for (size_t passed = 0; object.skip = passed, dl_iterate_phdr(find_object, &object); passed++) {
        /* This waits for a library that is still being relocated, and keeps it loaded for good. */
        void *library = dlopen(object.path[0] ? object.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        pinned.skip = passed;
        if (library && dl_iterate_phdr(find_object, &pinned) && strcmp(pinned.path, object.path) == 0) {
            visit_table(&pinned, library, DT_JMPREL, DT_PLTRELSZ, visit);
            visit_table(&pinned, library, DT_RELA, DT_RELASZ, visit);
        }
    }
}

void imports_replace(const struct import *import, uintptr_t expected, uintptr_t value)
{
    void *page = (void *)page_of((uintptr_t)import->address);
    if (import->is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE) != 0)
        return;
    atomic_compare_exchange_strong(import->address, &expected, value);
    if (import->is_read_only)
        mprotect(page, 1, PROT_READ);
}
