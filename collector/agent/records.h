/* CUPTI's activity buffers, and their way into the link's ring. */
#ifndef GPUTOP_RECORDS_H
#define GPUTOP_RECORDS_H

#include <stdbool.h>
#include <stddef.h>

#include "link.h"

typedef int (*next_record_fn)(uint8_t *buffer, size_t size, uint8_t **record);

/* What the records of one subscription held. The plurals mean that kernels ran on several. */
struct work_seen {
    bool kernels, graphs, unfinished, contexts, streams;
    uint32_t context, stream; /* the first kernel's */
};

/* Start taking records. False when there is no memory for buffers. */
bool records_open(struct link *link, next_record_fn next_record);
/* Stop taking records, and write the counts of lost ones to the link. */
void records_close(uint64_t dropped_by_cupti);
/* Free the buffers' pages at the end of a subscription. */
struct work_seen records_release(void);

bool records_started(void); /* the job has launched something in this window */
bool records_arrived(void); /* some of that has finished and been read */
bool records_awaited(void); /* CUPTI still holds some */

/* Calls and ranges, on the job's threads. Ask first: the lock is not to be taken while idle. */
bool records_wanted(void);
void records_add_host(struct link_record record, const char *name);
void records_stop_host(void);

/* CUPTI calls these two, on its own thread and on the job's. */
void records_lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records);
void records_take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

#endif
