/* Finds out whether the job's running GPU work drains, that is, ends by itself.
 *
 * Some CUPTI calls wait for all of that work, and block the job's CUDA calls meanwhile. If a kernel is waiting for
 * one of those calls, the job hangs, and nothing can undo that. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Watches the job's GPUs, and returns OUTCOME_OK if their work drains. It never blocks the job. */
enum outcome drain_check(struct shm_header *header, bool (*should_abort)(void));

/* Returns whether the work that was running at the first poll has ended, in a job with no graphs. Use it before a
 * later CUPTI call that waits. Repeat it until it is true, or call drain_cancel_poll. */
bool drain_poll(struct shm_header *header);
/* Releases the markers of an unfinished drain_poll. */
void drain_cancel_poll(void);
