/* Reads this process's memory through the kernel, so that a wrong address is an error and never a crash. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PEEK_BLOCKS 16u
#define PEEK_BLOCK_BYTES 256u

/* A cache for reads that belong together. It starts zeroed. */
struct peek {
    bool failed;
    uintptr_t addresses[PEEK_BLOCKS];
    uint8_t blocks[PEEK_BLOCKS][PEEK_BLOCK_BYTES];
};

/* Opens the process's memory for a window. Returns false if the system does not allow it. */
bool peek_open(void);
void peek_close(void);

/* Copies memory with no cache. Returns false if it cannot be read. */
bool peek_once(void *to, uintptr_t from, size_t size);
/* Copies memory. What cannot be read comes as zeros, and sets `failed`. */
void peek_read(struct peek *cache, void *to, uintptr_t from, size_t size);
