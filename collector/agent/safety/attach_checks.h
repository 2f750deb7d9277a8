/* Decides whether CUPTI may be used in this job. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Runs every check that is possible before CUPTI is attached, and installs the subscribe guard. */
enum outcome checks_before_attach(struct shm_header *header, bool (*should_abort)(void));
/* Returns whether to record under Kineto's subscription, after cuptiSubscribe found it taken. */
bool checks_may_borrow(const struct shm_header *header);
/* Returns whether another tool is recording. Call it after attaching and before touching records. If CUPTI cannot
 * tell, the answer is yes, unless `presume_idle`: we just attached it, or have held it since. */
bool checks_other_tool_records(bool presume_idle);

/* Returns OUTCOME_OK unless the job may have made a graph and its CUPTI is from before CUDA 13.0 Update 1. Tracing
 * must then be neither started nor stopped: with 12.9, about one capture in a hundred killed or froze such a job. */
enum outcome checks_old_cupti_graphs(struct shm_header *header);
/* Returns whether this CUPTI blocks the job's calls and waits for running kernels when tracing stops. */
bool checks_disabling_waits(const struct shm_header *header);
