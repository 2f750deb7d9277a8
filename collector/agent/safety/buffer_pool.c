/* Keeps the count of leaked records in the header, where it lasts as long as the job. */
#include "buffer_pool.h"

#include "../cupti/cupti_abi.h"
#include "../cupti/loader.h"
#include "../record/recorder.h"

#define MAX_LEAKED_RECORDS 2000000u
#define TINY_BUFFER_BYTES 3200u /* for 100 records */

static size_t former_buffer_bytes; /* 0 unless the pool is capped */

bool pool_is_at_risk(const struct shm_header *header)
{
    return header->cupti_version < ABI_OLDEST_TO_KEEP_POOL && !header->pool_is_stuck;
}

void pool_count_leak(struct shm_header *header)
{
    static uint64_t counted;
    uint64_t records = recorder_totals().records;
    if (header->pool_is_stuck && !former_buffer_bytes)
        header->leaked_records += records - counted;
    counted = records;
}

void pool_force_flush(struct shm_header *header)
{
    uint64_t unfinished = recorder_totals().unfinished;
    cupti.cuptiActivityFlushAll(ABI_FLUSH_FORCED);
    pool_count_leak(header);
    if (pool_is_at_risk(header))
        header->pool_is_stuck = recorder_totals().unfinished > unfinished;
}

bool pool_leak_is_at_limit(const struct shm_header *header)
{
    return header->leaked_records >= MAX_LEAKED_RECORDS;
}

static bool set_buffer_size(size_t bytes)
{
    return cupti.cuptiActivitySetAttribute(ABI_POOL_BUFFER_SIZE, &(size_t){ sizeof bytes }, &bytes) == ABI_SUCCESS;
}

/* A pool holds at most 250 buffers. That number cannot be changed once CUPTI has attached, but their size can. */
void pool_cap(void)
{
    size_t bytes = 0;
    if (!former_buffer_bytes
        && cupti.cuptiActivityGetAttribute(ABI_POOL_BUFFER_SIZE, &(size_t){ sizeof bytes }, &bytes) == ABI_SUCCESS
        && bytes && set_buffer_size(TINY_BUFFER_BYTES))
        former_buffer_bytes = bytes;
}

void pool_uncap(void)
{
    if (former_buffer_bytes)
        set_buffer_size(former_buffer_bytes);
    former_buffer_bytes = 0;
}
