/* Copies CUPTI's private variables, so that one can be found by how a public call changes it.
 *
 * A snapshot holds CUPTI's writable data, and the start of each block that this points to. Nothing is written, and
 * no pointer is trusted: the kernel does the reading, and fails where we would crash. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A word at `address`, or if `indirect` at `offset` in the block that this word points to. */
struct location {
    uintptr_t address;
    size_t offset;
    bool indirect;
};

struct snapshot;

/* Copies the variables of the library that holds this function. Returns NULL if they cannot be read. */
struct snapshot *snapshot_take(const void *function);
/* Frees a snapshot, which may be NULL. */
void snapshot_free(struct snapshot *snapshot);

/* Returns the word that was at this location, or 0 if the snapshot does not hold it. */
uintptr_t snapshot_word(const struct snapshot *snapshot, struct location location);
/* Returns the first location whose word `matches` accepts. Its address is 0 if there is none. */
struct location snapshot_find(const struct snapshot *snapshot,
                              bool (*matches)(struct location location, uintptr_t word, void *context), void *context);

/* Returns the location of the following word. */
struct location location_next_word(struct location location);
/* Reads the word that is at this location now, or returns `fallback` if it cannot be read. */
uintptr_t location_read(struct location location, uintptr_t fallback);
