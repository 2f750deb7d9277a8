/* Thread names, which any user may read, tell the agent's state to the outside.
 * gputop/model/threads.py holds the same names. */
#ifndef GPUTOP_THREADS_H
#define GPUTOP_THREADS_H

#define AGENT_THREAD "gputop-agent"
#define ATTACHED_THREAD "gputop-attached" /* the agent's, once CUPTI has been left attached */

/* This process's threads with either name. A thread inherits the name of the one that made it. */
unsigned threads_of_ours(void);

#endif
