/* The agent's thread, as the rest of the library sees it. */
#ifndef GPUTOP_AGENT_H
#define GPUTOP_AGENT_H

#include <stdbool.h>

#include "link.h"

/* Start the thread. It takes no request until agent_go. */
bool agent_create(struct link *link);
/* Wait at most `ns` for a request, and open its window on the calling thread. */
void agent_begin_here(int64_t ns);
void agent_go(void);

/* Whether the caller is the agent's own thread. */
bool agent_is_this_thread(void);

/* Exit handlers run newest first, so call this after CUDA or CUPTI may have added their own. */
void agent_hook_exit(bool *hooked);

/* On a thread of the job's that has given the agent a reason to leave CUPTI. */
void agent_wait_until_out(int64_t ns);

#endif
