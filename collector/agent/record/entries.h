/* Stores each name, frame, stack and site once in the shared memory, where its offset is its id.
 *
 * Any thread may call these during a window, and none ever waits: threads that race store an entry twice. An entry
 * is known by a 64-bit hash of its content alone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "../core/shared_memory.h"

/* Each has room of its own, so that a job with endless ranges or stacks leaves its kernels their names. */
enum entry_class { ENTRY_NAME, ENTRY_RANGE, ENTRY_SITE, ENTRY_CLASSES };

/* Starts a store that holds only what was kept. Returns false if there is no memory for its index. */
bool entries_open(struct shared_memory *shm);
/* Frees the index. */
void entries_close(void);
/* Keeps the entries so far for the life of the process. Returns false if they would leave windows too little room. */
bool entries_keep(void);
/* Returns how many bytes at the start of the area are kept. */
size_t entries_kept_bytes(void);

/* Returns the id of the entry with this key, or SHM_NONE. */
uint32_t entries_find(uint64_t key);
/* Stores an entry under a key. Returns its id, or SHM_NONE if its class is full. */
uint32_t entries_add(enum entry_class class, uint64_t key, const void *content, size_t size);
/* Returns whether a class has run out of room. */
bool entries_are_full(enum entry_class class);
/* Returns an entry's content. */
const void *entries_content(uint32_t id);

/* Returns the id of this content, which it stores if it is new. */
uint32_t entries_intern(enum entry_class class, const void *content, size_t size);
/* Returns the id of a string, or SHM_NONE for NULL. */
uint32_t entries_intern_text(enum entry_class class, const char *text);
