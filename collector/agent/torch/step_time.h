/* Times the optimizer's steps of a job that `gputop run` has started, for the monitor to read. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Starts timing, for the rest of the job's life. Returns false if PyTorch is not loaded yet. */
bool step_time_start(struct shm_header *header);
