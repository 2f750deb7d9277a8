/* How the stand-in CUPTI fills a tool's buffers and hands them back. */
#include "cupti_buffers.h"

#include <string.h>

#include "driver.h"

enum { ATTRIBUTE_BUFFER_SIZE = 0, POOL_BUFFER_BYTES = 3200000 };

static struct {
    volatile request_fn request;
    volatile complete_fn complete;
} tool;
static _Atomic int pool_is_stuck, leaked;
static _Atomic size_t pool_buffer_bytes = POOL_BUFFER_BYTES;
static uint64_t latest_end;
static uint8_t *buffer;
static size_t capacity, used, dropped;

void buffers_register(request_fn request, complete_fn complete)
{
    if (buffer && request != tool.request) /* it would go to the wrong tool */
        abort();
    tool.request = request, tool.complete = complete;
}

static size_t size_of(const uint8_t *record)
{
    uint32_t kind = *(const uint32_t *)record;
    return kind == WORK_KERNEL ? sizeof(struct kernel) : kind == KIND_EXTERNAL_ID ? sizeof(struct external_id) : sizeof(struct memory);
}

/* With FAKE_CUPTI_QUEUES, full buffers wait behind one that has unfinished work. */
static struct { uint8_t *buffer; size_t used; } queue[4096];
static size_t queued;

static void hold_back(void)
{
    queue[queued].buffer = buffer;
    queue[queued++].used = used;
    buffer = NULL;
    used = 0;
}

static void hand_back(void)
{
    for (size_t n = 0; n < queued; n++)
        tool.complete(NULL, 0, queue[n].buffer, capacity, queue[n].used);
    queued = 0;
    if (buffer)
        tool.complete(NULL, 0, buffer, capacity, used);
    buffer = NULL;
    used = latest_end = 0;
}

void buffers_append(const void *record, uint64_t end)
{
    size_t most;
    if (buffer && used + size_of(record) > capacity) {
        if (getenv("FAKE_CUPTI_QUEUES") && latest_end > driver_now())
            hold_back();
        else
            hand_back();
    }
    if (!buffer)
        tool.request(&buffer, &capacity, &most);
    if (!buffer) {
        if (setting("FAKE_CUPTI_VERSION", 130001) < 27) /* CUDA 12.9 */
            abort();
        dropped++;
        return;
    }
    memcpy(buffer + used, record, size_of(record));
    used += size_of(record);
    leaked += pool_is_stuck && end && pool_buffer_bytes == POOL_BUFFER_BYTES;
    latest_end = end > latest_end ? end : latest_end;
}

static void blank_unfinished(uint8_t *records, size_t size, uint64_t now)
{
    for (size_t at = 0; at < size; at += size_of(records + at)) {
        struct memory *record = (struct memory *)(records + at);
        if (record->kind != KIND_EXTERNAL_ID && record->end > now) {
            record->start = record->end = 0;
            pool_is_stuck = setting("FAKE_CUPTI_VERSION", 130001) < 130200;
        }
    }
}

void buffers_flush(uint32_t forced, uint64_t now)
{
    if (forced) {
        for (size_t n = 0; n < queued; n++)
            blank_unfinished(queue[n].buffer, queue[n].used, now);
        blank_unfinished(buffer, used, now);
    }
    if (forced || latest_end <= now)
        hand_back();
}

size_t buffers_take_dropped(void)
{
    size_t count = dropped;
    dropped = 0;
    return count;
}

int buffers_are_held(void)
{
    return buffer != NULL;
}

int cuptiActivityGetNextRecord(uint8_t *records, size_t size, uint8_t **record)
{
    *record = *record ? *record + size_of(*record) : records;
    return *record < records + size ? 0 : 12;
}

int cuptiActivityGetAttribute(uint32_t attribute, size_t *size, size_t *value)
{
    *value = pool_buffer_bytes;
    return attribute != ATTRIBUTE_BUFFER_SIZE || *size != sizeof *value;
}

int cuptiActivitySetAttribute(uint32_t attribute, size_t *size, const size_t *value)
{
    if (attribute != ATTRIBUTE_BUFFER_SIZE || *size != sizeof *value)
        abort();
    pool_buffer_bytes = *value;
    return 0;
}

int fake_cupti_capped(void)
{
    return pool_buffer_bytes != POOL_BUFFER_BYTES;
}

/* Returns how many records have taken memory that the real one would never use again. */
int fake_cupti_leaked(void)
{
    return leaked;
}
