/* Reads Python stacks without the GIL. It changes nothing of Python's, not even a reference count. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Looks for CPython, before each window. Returns whether the process has one, of any release. */
bool python_open(struct shm_header *header);

/* Where a thread is. It holds until the thread goes back to Python. */
struct python_position {
    uintptr_t thread; /* its state, or 0 if it has none or its frames cannot be read */
    uintptr_t frame; /* its innermost, or 0 */
    bool is_main;
};

/* Returns where this thread is. `is_main` says whether it is the process's first. */
struct python_position python_find_position(bool is_main);
/* Returns the id of this thread's stack, as far out as the frame `base` and without it, or SHM_NONE. */
uint32_t python_own_stack(struct python_position position, uintptr_t base);

/* Returns the id of another thread's stack, or SHM_NONE. That thread may be running, or even gone. */
uint32_t python_sample_stack(uintptr_t thread);
/* Returns whether the garbage collector is running. It has no frame of its own. */
bool python_is_collecting_garbage(void);
