/* Lists each kernel and shape that is launched in the desk. One thread at a time calls these. */
#ifndef GPUTOP_LAUNCHES_H
#define GPUTOP_LAUNCHES_H

#include "desk.h"

void launches_reset(void);
/* The entry for a launch call's data, and the stream that it goes to. NULL once the list is full. */
struct desk_kernel *launches_find(struct desk *desk, const void *data, void **stream);

#endif
