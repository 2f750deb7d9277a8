/* Converts CUPTI's timestamps to Unix nanoseconds.
 *
 * They are that already, unless WSL or another tool chose the clock. Once torch.profiler has run, they are the
 * processor's ticks. */
#pragma once

#include <stdint.h>

/* Measures the offset and rate of CUPTI's clock. Call it before each window. */
void timestamps_calibrate(void);
/* Measures the rate again during a window: the longer the span, the more exact it is. */
void timestamps_refine(void);

/* Converts a CUPTI timestamp to Unix time. Any thread may call it. */
uint64_t timestamps_to_unix(uint64_t timestamp);
/* Returns CUPTI's current time, as Unix time. */
uint64_t timestamps_now(void);
