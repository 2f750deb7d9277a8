/* Closes a race in CUPTI's first cuptiSubscribe, which kills a job that is building graphs. */
#pragma once

#include <stdbool.h>

/* Points CUPTI's unallocated callback tables at zeros. Call it before subscribing, with the address of any CUPTI
 * function. Returns false if this CUPTI has no such tables. */
bool subscribe_guard_install(const void *function);
