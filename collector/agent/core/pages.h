/* Reserves memory that is never unmapped, so that a late access cannot fault. Its pages are released instead. */
#pragma once

#include <stddef.h>
#include <sys/mman.h>

/* Returns zeroed memory that costs nothing until it is touched, or NULL. */
static inline void *pages_reserve(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_NOHUGEPAGE);
    return memory;
}

/* Zeroes the memory, and gives its pages back. The call fails in a job that has locked its memory. */
static inline void pages_clear(void *memory, size_t size)
{
    if (memory && madvise(memory, size, MADV_DONTNEED) != 0)
        __builtin_memset(memory, 0, size);
}
