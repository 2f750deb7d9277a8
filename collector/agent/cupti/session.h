/* Manages one CUPTI subscription, with any number of windows in it. One thread at a time calls these. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* Subscribes, or borrows an idle Kineto's subscription, unless already done. Refuses if another tool is recording,
 * or if attaching could hang the job. `should_abort` ends the wait for the job's work. */
enum outcome session_subscribe(struct shared_memory *shm, bool (*should_abort)(void));

/* Starts reading counters, until the subscription ends. Call it before any window that is to overlap. */
void session_start_counters(struct shared_memory *shm, bool wait_for_requests);

/* Starts recording. After OUTCOME_OK, and only then, end the window and then close it. */
enum outcome session_open_window(struct shared_memory *shm, bool record_calls);
/* Hooks the job's PyTorch, if the open window wants that and has not. It does nothing on the job's threads. */
void session_hook_pytorch(struct shared_memory *shm);
/* Collects the records that are complete. Call it periodically during a window. */
void session_flush(void);
/* Marks the window's end and stops tracing, unless stopping now could hang the job. */
void session_end_window(struct shared_memory *shm, bool (*should_abort)(void));
/* Returns whether the window that has ended had to leave tracing on. */
bool session_is_tracing(void);
/* Collects the remaining records, complete or not, and counts the lost ones. */
void session_close_window(struct shm_header *header);
/* Limits the memory that CUPTI takes since a window left tracing on. Call it periodically between windows. */
void session_limit_memory(struct shm_header *header);

/* Unsubscribes if subscribed, and finalizes CUPTI if that is safe and `is_urgent` is false. Returns false if
 * that must wait for a running kernel to end, or for a thread to leave a call: call it again later. */
bool session_unsubscribe(struct shared_memory *shm, bool (*is_urgent)(void));
