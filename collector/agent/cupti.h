/* One subscription to CUPTI, with any number of windows in it. One thread at a time calls these. */
#ifndef GPUTOP_CUPTI_H
#define GPUTOP_CUPTI_H

#include <stdbool.h>

#include "link.h"

/* Subscribe, or borrow from an idle Kineto, unless either is done already. Refuses if another tool
 * is recording, or if attaching could hang the job. `give_up` ends the wait for its work. */
enum link_outcome cupti_join(struct link *link, bool (*give_up)(void));

/* Before any window that is to overlap it. It ends with the subscription. */
void cupti_count(struct link *link, bool asking);

/* After OUTCOME_OK, and only then, end the window and then close it. */
enum link_outcome cupti_open_window(struct link *link, bool calls);
void cupti_flush(void);
void cupti_end_window(struct link *link, bool (*give_up)(void));
void cupti_close_window(void);

/* Unsubscribe if subscribed, and finalize if that is safe and `hurry` does not object. False
 * if tracing cannot stop until a running kernel has ended: call it again then. */
bool cupti_leave(struct link *link, bool (*hurry)(void));

#endif
