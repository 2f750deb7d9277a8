/* CUPTI's activity buffers, and their way into the link's ring. */
#ifndef GPUTOP_RECORDS_H
#define GPUTOP_RECORDS_H

#include <stdbool.h>
#include <stddef.h>

#include "link.h"

typedef int (*next_record_fn)(uint8_t *buffer, size_t size, uint8_t **record);

/* Start taking records. False when there is no memory for buffers. */
bool records_open(struct link *link, next_record_fn next_record);
/* Stop taking records, and write the counts of lost ones to the link. */
void records_close(uint64_t dropped_by_cupti);
bool records_awaited(void);

/* CUPTI calls these two, on its own thread and on the job's. */
void records_lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records);
void records_take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used);

#endif
