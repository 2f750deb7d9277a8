/* Finds the native callers of a launch, in a process that has no Python. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Loads the unwinder, before each window. Returns false if the system has none. */
bool native_open(void);

/* Returns the id of a list that has each return address of this thread, from the innermost out, and after each its
 * place on the stack. `salt` tells threads and kernels apart. */
uint32_t native_own_stack(uint64_t salt);
