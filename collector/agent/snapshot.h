/* Copies of CUPTI's private variables, for finding one by what a public call does to it.
 *
 * A copy holds CUPTI's writable data, and the start of each block that this points to. Nothing is
 * written, and no pointer is trusted: the kernel does the reading, and fails where we would crash. */
#ifndef GPUTOP_SNAPSHOT_H
#define GPUTOP_SNAPSHOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A word at `address`, or if `indirect` at `offset` in the block that this word points to. */
struct place {
    uintptr_t address;
    size_t offset;
    bool indirect;
};

struct snapshot;

/* Of the library that holds this function. NULL if it cannot be read. */
struct snapshot *snapshot_take(const void *function);
void snapshot_free(struct snapshot *snapshot);

/* The word that was there, or 0 if the copy does not hold it. */
uintptr_t snapshot_word(const struct snapshot *snapshot, struct place place);
/* The first place whose word `matches` accepts. Its address is 0 if there is none. */
struct place snapshot_find(const struct snapshot *snapshot,
                           bool (*matches)(struct place place, uintptr_t word, void *context), void *context);

struct place place_after(struct place place);
/* The word that is there now, or `otherwise` if it cannot be read. */
uintptr_t place_read(struct place place, uintptr_t otherwise);

#endif
