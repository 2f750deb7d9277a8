/* Notices a job that launches graphs in parallel: on several streams, or from threads that do not take turns.
 *
 * Before CUDA 13.0 Update 1, starting and stopping tracing now and then kills or freezes such a job, even with its
 * graph calls paused. */
#pragma once

#include <stdbool.h>

/* Notes a graph launch that this thread has just entered, given its callback's data. */
void parallel_note_launch(const void *data, bool overlaps_another);
/* Returns whether launches have lately been parallel. */
bool parallel_seen_lately(void);
/* Waits for long enough that parallel_seen_lately can tell. Graph launches must have their callbacks enabled. */
void parallel_watch(void);
