/* Lends CUPTI the buffers in which it writes its records.
 *
 * Buffers that fill during a long kernel can wait behind it, which is a "backlog". Refusing CUPTI a buffer is no cure:
 * before 12.9 that crashes the job, and 12.9 still uses memory for each record that it drops. So there are many spare
 * buffers, and the agent ends a backlog by closing the window or forcing a flush. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BUFFER_BYTES ((size_t)256 << 10)

/* Maps the first buffer. Returns false if there is no memory for it. */
bool buffers_prepare(void);
/* Returns an empty buffer, or NULL if memory has run out. Wakes the agent if there is a backlog. */
uint8_t *buffers_lend(void);
/* Returns whether this is one of ours. It may be an earlier profiler's. */
bool buffers_include(const uint8_t *buffer);
/* Takes back one of ours. */
void buffers_take_back(const uint8_t *buffer);
/* Frees the pages of those that are not lent. Call it only as a subscription ends, or the job's threads would fault
 * them in again. */
void buffers_release(void);

/* Returns whether CUPTI still holds any. */
bool buffers_are_pending(void);
/* Returns whether it holds so many that the agent must end the backlog. */
bool buffers_have_backlog(void);
