/* Turns CUPTI's timestamps into Unix nanoseconds.
 *
 * They are that already, unless WSL or another tool chose the clock. Once torch.profiler has run,
 * they are the processor's ticks. */
#ifndef GPUTOP_TIMEBASE_H
#define GPUTOP_TIMEBASE_H

#include <stdint.h>

/* Before each window. */
void timebase_start(void);
/* Now and then during it: the longer the span, the better the clock's rate is known. */
void timebase_refine(void);

uint64_t timebase_convert(uint64_t timestamp); /* on any thread */
uint64_t timebase_now(void);

#endif
