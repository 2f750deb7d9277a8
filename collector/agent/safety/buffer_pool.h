/* Limits a leak in CUPTI before 13.2.
 *
 * CUPTI keeps the times of traced work in a pool of buffers on the GPU. Once a forced flush has taken the record of
 * unfinished work, the pool is "stuck": no buffer is ever used again, and each later record costs the job about
 * 40 bytes of GPU memory and 35 of host memory. Only a detach would end that, and unfinished work rules one out. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Returns whether a forced flush could leave the pool stuck, so that unfinished work is worth a long wait. */
bool pool_is_at_risk(const struct shm_header *header);
/* Adds the records that have come since the last call to the leak, if there is one. */
void pool_count_leak(struct shm_header *header);
/* Takes the last records, complete or not, and adds them to the leak, or notices that it has begun one. */
void pool_force_flush(struct shm_header *header);
/* Returns whether the leak has grown too large for another window. */
bool pool_leak_is_at_limit(const struct shm_header *header);
/* Lets a stuck pool add only tiny buffers. It soon has all that it may, and from then on CUPTI gives no times, to any
 * tool. This is the last resort for a leak that is at its limit while tracing cannot stop. */
void pool_cap(void);
/* Gives new buffers their former size, for the sake of other contexts and tools. */
void pool_uncap(void);
