/* Shares CUPTI's Activity API with the job's other tools.
 *
 * The API serves one tool, and has no lock: a tool may record without subscribing. One that takes
 * the buffers from a recording tool empties its profile, and aborts the job at exit. */
#ifndef GPUTOP_ACTIVITY_H
#define GPUTOP_ACTIVITY_H

#include <stdbool.h>

enum activity_use { ACTIVITY_IDLE, ACTIVITY_RECORDING, ACTIVITY_UNKNOWN };

/* Whether any kind of record is enabled. Asking attaches CUPTI. */
enum activity_use activity_use(void);
/* Call it when the process changes to another CUPTI. */
void activity_forget(void);

/* Have records come to us, and remember whose buffer callbacks these replace. Gives CUPTI's status. */
int activity_take(void);
/* Whether another tool has replaced ours since. */
bool activity_was_lost(void);
/* Put the earlier tool's callbacks back. */
void activity_give_back(void);

#endif
