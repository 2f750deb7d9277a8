/* Lists each launched kernel and shape in the counter control block. One thread at a time calls these. */
#pragma once

#include <stdbool.h>

#include "control_block.h"

/* Empties the list. */
void kernel_list_reset(void);
/* Counts a launch, and returns its entry (added if new) and its stream. Returns NULL once the list is full. */
struct counter_kernel *kernel_list_note_launch(struct counter_control *control, const void *data, void **stream);
/* Returns whether the launch that was just counted falls on its kernel's launch_period. */
bool kernel_list_is_due(const struct counter_control *control, const struct counter_kernel *kernel);
