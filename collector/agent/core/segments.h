/* Finds the part of a loaded object that holds an address. Another library may lie between an object's parts. */
#pragma once

#include <link.h>

/* Returns the object's segment that holds these bytes and has these PF_ flags, or NULL. */
static inline const ElfW(Phdr) *segment_of(const struct dl_phdr_info *object, uintptr_t address, size_t size,
                                           unsigned flags)
{
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        uintptr_t offset = address - object->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && (segment->p_flags & flags) == flags && offset < segment->p_memsz
            && size <= segment->p_memsz - offset)
            return segment;
    }
    return NULL;
}
