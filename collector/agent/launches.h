/* Lists each kernel and shape that is launched in the desk. One thread at a time calls these. */
#ifndef GPUTOP_LAUNCHES_H
#define GPUTOP_LAUNCHES_H

#include <stdbool.h>

#include "desk.h"

void launches_reset(void);
/* The entry for a launch call's data, and the stream that it goes to. NULL once the list is full. */
struct desk_kernel *launches_find(struct desk *desk, const void *data, void **stream);
/* Whether the launch that was just found is the first of its kernel's cycle. */
bool launches_is_due(const struct desk *desk, const struct desk_kernel *kernel);

#endif
