/* One subscription to CUPTI, with any number of windows in it. One thread at a time calls these. */
#ifndef GPUTOP_CUPTI_H
#define GPUTOP_CUPTI_H

#include <stdbool.h>

#include "link.h"

/* Subscribe, unless subscribed already. Attaching waits until the GPU has run all queued work,
 * and holds up the job's CUDA calls meanwhile. */
enum link_outcome cupti_join(struct link *link);

/* Before any window that is to overlap it. It ends with the subscription. */
void cupti_count(struct link *link, bool asking);

/* After OUTCOME_OK, and only then, end the window and then close it. */
enum link_outcome cupti_open_window(struct link *link, bool calls);
void cupti_flush(void);
void cupti_end_window(struct link *link);
void cupti_close_window(void);

/* Unsubscribe if subscribed, and finalize if that is safe and `hurry` does not object. */
void cupti_leave(struct link *link, bool (*hurry)(void));

void cupti_list_devices(struct link_header *header);

#endif
