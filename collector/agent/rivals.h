/* Gives CUPTI up to a profiler that the job starts while we hold it.
 *
 * torch.profiler subscribes once. If that fails it never sees the GPU again. So for as long as
 * we use CUPTI, the libraries that link to CUPTI reach its opening calls through us. */
#ifndef GPUTOP_RIVALS_H
#define GPUTOP_RIVALS_H

#include <stdbool.h>

/* Call it again now and then, for libraries loaded since. That costs nothing if there are none. */
void rivals_watch(void);
void rivals_unwatch(void);
bool rivals_waiting(void);

#endif
