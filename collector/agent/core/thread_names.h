/* Defines the thread names that show the agent's state to any user. The collector holds the same names. */
#pragma once

#define AGENT_THREAD_NAME "gputop-agent"
#define ATTACHED_THREAD_NAME "gputop-attached" /* the agent's, once CUPTI has been left attached */

/* Counts this process's threads with either name. A thread inherits its creator's name. */
unsigned count_agent_threads(void);
