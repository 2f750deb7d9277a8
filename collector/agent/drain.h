/* Finds out whether the job's running GPU work ends by itself.
 *
 * Some of CUPTI's calls wait for all of that work, and hold the job's CUDA calls meanwhile. If a
 * kernel is waiting for one of those calls, the job hangs, and nothing can undo that. */
#ifndef GPUTOP_DRAIN_H
#define GPUTOP_DRAIN_H

#include <stdbool.h>

#include "link.h"

/* OUTCOME_OK if work was seen to drain. It never holds the job up. */
enum link_outcome drain_check(struct link_header *header, bool (*give_up)(void));

/* Whether the job has made no graph, or none since markers last showed that its work drains. */
bool drain_may_mark(void);
/* Before a later call that waits: whether the work that ran when markers could first be placed has
 * ended. Ask until it is true, or call drain_forget. */
bool drain_poll(struct link_header *header);
void drain_forget(void);

#endif
