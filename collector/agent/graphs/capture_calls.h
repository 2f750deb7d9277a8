/* Follows PyTorch's calls that capture and instantiate CUDA graphs. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Diverts those calls for good to record graphs' lines, if the job has PyTorch for CUDA and no other tool has
 * diverted them. Call it as the job starts. */
void capture_calls_divert(struct shared_memory *shm);
/* Diverts for good just the call that begins a graph, so that first_graph.h can hold it with no subscription to
 * CUPTI. Returns whether that call now comes to the agent. */
bool capture_calls_divert_begin(void);
