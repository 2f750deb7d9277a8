/* Hooks PyTorch's RecordFunction during a window, for operators, ranges, and the forward line of backward work. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Adds the hook, unless it is there or the job has no PyTorch that passes the checks. Call it on the agent's thread.
 * With `tags_operators`, launches are linked to operators by CUPTI, since the agent has no subscription. */
void hook_install(struct shm_header *header, bool tags_operators);
/* Removes the hook. An operator that is under way still calls its end. */
void hook_remove(void);
