/* Counts a training job's passes and steps, and limits a window to a number of whole iterations. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Starts counting from zero, before each window. */
void iterations_open(struct shm_header *header);

/* These take what PyTorch's hook sees: a node made outside a backward pass, a node run, and an optimizer's end. */
void iterations_note_forward(void);
void iterations_note_backward(void);
void iterations_note_optimizer_step(void);

/* Returns whether iterations were asked for, and they have not begun or are over. */
bool iterations_exclude_now(void);
/* Returns whether iterations were asked for, and they are over. */
bool iterations_are_over(void);
