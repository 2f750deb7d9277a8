/* Finds out, before CUPTI is attached, whether it could be detached again. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Watches the job for up to ten seconds, and may hold one of its threads for 50 ms a few times.
 * Returns NULL if the job suits, and otherwise the reason, as part of a sentence. */
const char *forecast_find_obstacle(struct shm_header *header, bool (*should_abort)(void));
