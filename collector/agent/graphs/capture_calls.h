/* Follows PyTorch's calls that capture and instantiate CUDA graphs, in a job that loaded the agent as it started. */
#pragma once

#include "../core/shared_memory.h"

/* Diverts those calls for good, if the job has PyTorch for CUDA and no other tool has diverted them. */
void capture_calls_divert(struct shared_memory *shm);
