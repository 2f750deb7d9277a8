/* Shares CUPTI's Activity API with the job's other tools.
 *
 * The API serves one tool, and has no lock: a tool may record without subscribing. Taking the buffers from a
 * recording tool empties its profile, and aborts the job at exit. */
#pragma once

#include <stdbool.h>

enum activity_use { ACTIVITY_IDLE, ACTIVITY_RECORDING, ACTIVITY_UNKNOWN };

/* Finds out whether any kind of record is enabled. This attaches CUPTI. */
enum activity_use activity_probe_use(void);
/* Forgets where CUPTI's variables are. Call it when the process changes to another CUPTI. */
void activity_reset(void);

/* Registers our buffer callbacks, and remembers the ones that they replace. Returns CUPTI's status. */
int activity_take_callbacks(void);
/* Returns whether another tool has replaced our callbacks since. */
bool activity_was_taken_over(void);
/* Puts the previous tool's callbacks back. */
void activity_restore_callbacks(void);
