/* Wraps CUPTI's Range Profiler: defines sets of metrics, and reads one set around one launch. Unless it is a query,
 * a function that returns false has written the cause to `error`. */
#pragma once

#include <stdbool.h>

#include "control_block.h"

/* Writes a cause to `error`, and returns false. */
bool profiler_set_error(struct counter_error *error, const char *call, int status);

/* Loads and initializes the profiler. The agent's thread calls this and the next three, in this order. */
bool profiler_prepare(struct counter_control *control, struct counter_error *error);
/* Writes the names of the GPU's metrics to `control->text`. */
bool profiler_list_metrics(struct counter_control *control, struct counter_error *error);
/* Counts the passes that the metrics in `control->text` need. With `keep`, stores a one-pass set. */
bool profiler_define_set(struct counter_control *control, bool keep, struct counter_error *error);
/* Frees the sets, and allows another profiler_prepare. */
void profiler_free_sets(void);
/* Returns whether any profiler_prepare got as far as calling CUPTI. */
bool profiler_was_used(void);

/* Returns whether this set is defined. One thread at a time calls this and the rest. */
bool profiler_has_set(uint32_t set);
/* Returns whether the profiler is already configured for this context and set. */
bool profiler_is_open(void *context, uint32_t set);
/* Starts measuring. Acquires the GPU's counters if need be, and keeps them until profiler_close. */
bool profiler_start(void *context, uint32_t set, struct counter_error *error);
/* Stops measuring, and writes the value of each metric in the set, or NaN. */
bool profiler_stop(double *values, struct counter_error *error);
/* Releases the GPU's counters. */
void profiler_close(void);
