/* Copies the records in CUPTI's activity buffers into the ring in the shared memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "../core/shared_memory.h"

typedef int (*next_record_fn)(uint8_t *buffer, size_t size, uint8_t **record);

/* A summary of one subscription's records. The `multiple_` flags are about kernels only. */
struct work_seen {
    bool kernels, graphs, unfinished, multiple_contexts, multiple_streams;
    uint32_t context, stream; /* the first kernel's */
};

/* Counts of all the records of GPU work that CUPTI has ever handed over, wanted or not. */
struct record_totals {
    uint64_t records, unfinished;
};

/* Starts accepting records. Returns false if there is no memory for buffers. */
bool recorder_open(struct shared_memory *shm, next_record_fn next_record);
/* Stops accepting records, and writes the counts of lost ones to the header. */
void recorder_close(uint64_t dropped_by_cupti);
/* Frees the buffers' pages at the end of a subscription, and returns its summary. */
struct work_seen recorder_release(void);

/* Returns whether the job has launched anything in this window. */
bool recorder_work_started(void);
/* Returns whether any of that work has finished and been read. */
bool recorder_has_records(void);
/* Returns the totals so far. */
struct record_totals recorder_totals(void);

/* Gives CUPTI an empty buffer. CUPTI calls this and the next, on its own thread and on the job's. */
void recorder_buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records);
/* Takes a buffer back from CUPTI, and copies its records to the ring. */
void recorder_buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);
