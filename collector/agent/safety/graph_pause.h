/* Keeps the job's threads out of graph calls for a moment.
 *
 * Before CUDA 13.0 Update 1, cuptiActivityDisable takes a lock of CUPTI's and then one of the driver's. A graph launch
 * takes them in the other order, and the two together freeze the job for good. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Holds new graph calls, and waits for those in progress. Returns false, holding none, if they do not end soon.
 * Their callbacks must have been enabled for the whole window. */
bool pause_graph_calls(bool (*any_in_progress)(void));
/* Lets them go on. */
void resume_graph_calls(void);

/* Holds one of the job's threads, which has just entered a graph call with this callback id, during a pause. */
void pause_hold_call(uint32_t id);
