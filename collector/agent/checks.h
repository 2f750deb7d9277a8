/* Decides whether CUPTI may be used in this job. */
#ifndef GPUTOP_CHECKS_H
#define GPUTOP_CHECKS_H

#include <stdbool.h>

#include "link.h"

/* All that can be known before CUPTI is attached. It also guards the subscription that follows. */
enum link_outcome checks_before_attach(struct link_header *header, bool (*give_up)(void));
/* Once cuptiSubscribe has said that another tool has the subscription. */
bool checks_may_borrow(const struct link_header *header);
/* Once CUPTI is attached, and before its records are touched. Where CUPTI does not tell, it is
 * taken to be recording, unless `presume_idle`: we have just attached it, or have held it since. */
bool checks_other_tool_records(bool presume_idle);

/* Whether this CUPTI waits for running kernels, with the job's calls held, as tracing stops. */
bool checks_disabling_waits(const struct link_header *header);

#endif
