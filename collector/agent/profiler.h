/* CUPTI's Range Profiler: sets of metrics, and one set's counters around one launch.
 * A function that gives false has left the cause in `fault`. */
#ifndef GPUTOP_PROFILER_H
#define GPUTOP_PROFILER_H

#include <stdbool.h>

#include "desk.h"

/* Leaves such a cause, and gives false. */
bool profiler_failed(struct desk_fault *fault, const char *call, int status);

/* On the agent's thread, and in this order. The words are in the desk's text. */
bool profiler_prepare(struct desk *desk, struct desk_fault *fault);
bool profiler_list(struct desk *desk, struct desk_fault *fault);
bool profiler_define(struct desk *desk, bool keep, struct desk_fault *fault);
void profiler_forget(void);
/* Whether any profiler_prepare got as far as CUPTI. */
bool profiler_was_used(void);

/* One thread at a time calls the rest. */
bool profiler_has_set(uint32_t set);
bool profiler_is_open(void *context, uint32_t set);
/* Takes the GPU's counters if need be, and keeps them until profiler_close. */
bool profiler_start(void *context, uint32_t set, struct desk_fault *fault);
bool profiler_stop(double *values, struct desk_fault *fault);
void profiler_close(void);

#endif
