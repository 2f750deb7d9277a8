/* Hands CUPTI over to a profiler that the job starts while the agent holds it.
 *
 * torch.profiler subscribes once. If that fails it never sees the GPU again. So while the agent uses CUPTI, it
 * hooks the calls with which other libraries start to use CUPTI, and delays them until it has left. */
#pragma once

#include <stdbool.h>

/* Hooks the libraries that link to CUPTI. Repeat it for libraries loaded since; with none it costs nothing. */
void other_profilers_hook(void);
/* Removes all the hooks. */
void other_profilers_unhook(void);
/* Returns whether another profiler is waiting in a hook for the agent to leave CUPTI. */
bool other_profilers_waiting(void);
