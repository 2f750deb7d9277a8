/* One subscription to CUPTI. Only the agent's thread calls these. */
#ifndef GPUTOP_CUPTI_H
#define GPUTOP_CUPTI_H

#include "link.h"

/* After OUTCOME_OK, and only then, call the other three in order. */
enum link_outcome cupti_start(struct link *link);
void cupti_flush(void);
void cupti_end_window(struct link *link);
void cupti_leave(void);

#endif
