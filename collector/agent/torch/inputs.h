/* Reads the shapes and types of an operator's inputs. It calls nothing of PyTorch's, which might throw or run Python. */
#pragma once

#include <stdint.h>

/* Returns the id of the list of inputs, in the form that shared_memory.h gives. Call it as the operator starts. */
uint32_t inputs_intern(const void *function, const char *name);
