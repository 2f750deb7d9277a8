/* Declares how the rest of the library starts the agent's thread and coordinates with it. */
#pragma once

#include <stdbool.h>

#include "shared_memory.h"

/* Creates the agent's thread. It takes no request until agent_start_serving. */
bool agent_create(struct shared_memory *shm);
/* Waits up to `timeout_ns` for a request, and opens its window on the calling thread. */
void agent_begin_on_this_thread(int64_t timeout_ns);
/* Lets the agent's thread take requests. */
void agent_start_serving(void);
/* Has the thread look for PyTorch soon, to time its steps. Call it before agent_start_serving. */
void agent_time_steps(void);

/* Makes the agent's thread look at once at what it waits for. */
void agent_wake(void);
/* Returns whether the caller is the agent's own thread. */
bool agent_is_this_thread(void);

/* Registers the exit handler that leaves CUPTI, once per flag. Exit handlers run newest first, so call this after
 * CUDA or CUPTI may have added their own. */
void agent_register_exit_handler(bool *registered);

/* Wakes the agent and waits for it to leave CUPTI. For a job thread that has given it a reason to. */
void agent_wait_until_out_of_cupti(int64_t timeout_ns);
