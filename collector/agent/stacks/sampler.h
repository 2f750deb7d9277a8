/* Samples the Python stack of the thread that feeds the GPU, while it launches little. No thread is stopped. */
#pragma once

#include "threads.h"

/* Forgets the last window's thread. */
void sampler_reset(void);
/* Counts a launch by a thread, whose Python state is given. */
void sampler_note_launch(struct thread *thread, uintptr_t python);
/* Takes a sample if one is due, on the agent's thread. Returns the monotonic time at which to call again. */
int64_t sampler_run(void);
