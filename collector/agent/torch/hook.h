/* Hooks PyTorch's RecordFunction, for operators, ranges, and the forward line of backward work. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

#define OPTIMIZER_STEP_PREFIX "Optimizer.step#" /* of the name of the range around one */

/* How operators are linked to GPU work. */
enum hook_mode {
    HOOK_LAUNCHES, /* each launch looks at its thread's scopes */
    HOOK_TAGS, /* by CUPTI, since the agent has no subscription */
    HOOK_GRAPH, /* by the nodes that they add to a graph, with no window open */
};

/* Adds the hook, unless it is there or the job has no PyTorch that passes the checks. Returns whether it is there. */
bool hook_install(struct shm_header *header, enum hook_mode mode);
/* Removes the hook. An operator that is under way still calls its end. */
void hook_remove(void);
/* Has a function called as each range ends, for the rest of the job's life. Returns false if PyTorch is not loaded. */
bool hook_add_range_end(void (*end)(const void *function, void *context));
