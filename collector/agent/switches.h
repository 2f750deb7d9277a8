/* Turns CUPTI's callbacks for single driver calls on and off.
 *
 * Turned off while a thread is inside that call, a callback leaves CUPTI believing that the call
 * never returned. Every later call and kernel of that thread then has the same correlation id, in
 * the job's own profiles too. So a callback is only asked to retire, and goes once nobody is inside. */
#ifndef GPUTOP_SWITCHES_H
#define GPUTOP_SWITCHES_H

#include <stdbool.h>
#include <stdint.h>

#define MOST_CALLS 2048u

/* Before each subscription, whose handle will be at this address. */
void switches_reset(void *const *subscriber);
/* Gives CUPTI's status. */
int switches_on(uint32_t id);
void switches_retire(uint32_t id);
/* Turn off the retiring callbacks that are not in use, or with `force` all. True if none is left. */
bool switches_sweep(bool force);

/* From a call's two callbacks. A busy call is turned off here, where this thread cannot enter it. */
void switches_enter(uint32_t id);
void switches_exit(uint32_t id);
/* While frozen, no thread of the job's turns one off, so CUPTI can be finalized. */
void switches_freeze(bool on);

#endif
