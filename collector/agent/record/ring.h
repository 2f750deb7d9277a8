/* Appends records to the ring in the shared memory, and admits the job's threads to all of a window's state. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"
#include "entries.h"

/* Starts a window with an empty ring, and admits the job's threads. */
void ring_open(struct shared_memory *shm);
/* Admits the job's threads to the entries and tables alone, with no window. */
void ring_admit_without_records(void);
/* Admits no more threads, and waits briefly for those that are inside. */
void ring_stop_host_records(void);
/* Ends the window. Returns how many records did not fit. */
uint64_t ring_close(void);

/* Returns whether a window is taking the job's calls and ranges. It costs one flag test. */
bool ring_wants_host_records(void);
/* Admits this thread to the window's entries and tables, or returns false. After true, call ring_leave. */
bool ring_enter(void);
void ring_leave(void);

/* Appends a record, or drops it if the ring is full: waiting for room could block one of the job's threads. */
void ring_append(const struct shm_record *record);
/* Names and appends a call or a range of this thread, if a window is taking those. */
void ring_add_host_record(struct shm_record record, const char *name);
