/* Reads Python stacks without the GIL. It changes nothing of Python's, not even a reference count. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Looks for CPython, before each window. Returns whether the process has one, of any release. */
bool python_open(struct shm_header *header);

/* Returns this thread's state, or 0 if it has none or its frames cannot be read. The next two take it. */
uintptr_t python_thread(void);
/* Returns the address of this thread's innermost frame, or 0. */
uintptr_t python_innermost_frame(uintptr_t thread);
/* Returns the id of this thread's stack, as far out as the frame `base` and without it, or SHM_NONE. */
uint32_t python_own_stack(uintptr_t thread, uintptr_t base);

/* Returns the id of another thread's stack, or SHM_NONE. That thread may be running, or even gone. */
uint32_t python_sample_stack(uintptr_t thread);
