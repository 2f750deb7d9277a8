/* Converts CUPTI's activity records to shm_record, and appends them to the ring. */
#define _GNU_SOURCE
#include "recorder.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "../cupti/cupti_abi.h"
#include "../stacks/sites.h"
#include "buffers.h"
#include "ring.h"
#include "timestamps.h"

static _Atomic pid_t owner_pid;
static _Atomic bool work_started;

/* Held while a buffer is parsed, so never taken in a launch's callbacks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct shared_memory *shm; /* NULL between captures */
    next_record_fn next_record;
    uint64_t finished, unfinished;
} window;
static struct record_totals totals;
static struct work_seen seen;

#define READ(field, offset) ABI_READ(field, source, offset)

static void read_kernel(const uint8_t *source, struct shm_record *record)
{
    uint32_t static_shared, dynamic_shared;
    const char *name;
    READ(record->registers, ABI_KERNEL_REGISTERS);
    READ(record->device, ABI_KERNEL_DEVICE);
    READ(record->context, ABI_KERNEL_CONTEXT);
    READ(record->stream, ABI_KERNEL_STREAM);
    READ(record->grid, ABI_KERNEL_GRID);
    READ(record->block, ABI_KERNEL_BLOCK);
    READ(record->correlation, ABI_KERNEL_CORRELATION);
    READ(record->node, ABI_KERNEL_NODE);
    READ(record->graph, ABI_KERNEL_GRAPH);
    READ(static_shared, ABI_KERNEL_STATIC_SHARED);
    READ(dynamic_shared, ABI_KERNEL_DYNAMIC_SHARED);
    READ(name, ABI_KERNEL_NAME);
    record->kind = KIND_KERNEL;
    record->shared = static_shared + dynamic_shared;
    record->name = entries_intern_text(ENTRY_NAME, name);
}

static void read_memory(const uint8_t *source, uint32_t kind, struct shm_record *record)
{
    bool peer = kind == ABI_KIND_PEER_COPY;
    READ(record->bytes, ABI_MEMORY_BYTES);
    READ(record->device, ABI_MEMORY_DEVICE);
    READ(record->context, ABI_MEMORY_CONTEXT);
    READ(record->stream, ABI_MEMORY_STREAM);
    READ(record->correlation, peer ? ABI_PEER_CORRELATION : ABI_MEMORY_CORRELATION);
    READ(record->node, peer ? ABI_PEER_NODE : ABI_MEMORY_NODE);
    READ(record->graph, peer ? ABI_PEER_GRAPH : ABI_MEMORY_GRAPH);
    record->kind = kind == ABI_KIND_MEMSET ? KIND_MEMSET : KIND_COPY;
    if (record->kind == KIND_COPY) {
        READ(record->direction, ABI_COPY_DIRECTION);
        READ(record->source, ABI_COPY_SOURCE);
        READ(record->destination, ABI_COPY_DESTINATION);
    }
}

static void read_external_id(const uint8_t *source)
{
    uint32_t owner, correlation;
    uint64_t tag;
    READ(owner, ABI_EXTERNAL_OWNER);
    READ(tag, ABI_EXTERNAL_ID);
    READ(correlation, ABI_EXTERNAL_CORRELATION);
    if (owner == ABI_EXTERNAL_KIND)
        sites_take_tag(correlation, tag);
}

static void note_work_seen(const struct shm_record *record)
{
    seen.graphs |= record->graph != 0;
    if (record->kind != KIND_KERNEL)
        return;
    if (!seen.kernels)
        seen.context = record->context, seen.stream = record->stream;
    seen.kernels = true;
    seen.multiple_contexts |= record->context != seen.context;
    seen.multiple_streams |= record->stream != seen.stream;
}

static void add_activity_record(const uint8_t *source)
{
    uint32_t kind;
    READ(kind, 0);
    if (kind == ABI_KIND_EXTERNAL_ID && window.shm)
        read_external_id(source);
    if (kind != ABI_KIND_KERNEL && kind != ABI_KIND_COPY && kind != ABI_KIND_PEER_COPY
        && kind != ABI_KIND_MEMSET)
        return;

    struct shm_record record = { 0 };
    READ(record.start, ABI_START);
    READ(record.end, ABI_END);
    bool is_unfinished = record.start == 0 || record.end < record.start;
    totals.records++;
    totals.unfinished += is_unfinished;
    if (!window.shm)
        return;

    if (kind == ABI_KIND_KERNEL)
        read_kernel(source, &record);
    else
        read_memory(source, kind, &record);
    bool is_wanted = sites_fill_record(&record);
    if (is_unfinished) {
        seen.unfinished = true;
        window.unfinished += is_wanted;
        return;
    }
    record.start = timestamps_to_unix(record.start), record.end = timestamps_to_unix(record.end);
    note_work_seen(&record);
    window.finished += is_wanted;
    if (is_wanted)
        ring_append(&record);
}

void recorder_buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = buffers_lend();
    *size = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
    work_started = true;
}

void recorder_buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    /* A forked child shares the ring but not the lock. */
    if (!buffers_include(buffer) || getpid() != owner_pid)
        return;

    pthread_mutex_lock(&lock);
    if (used) {
        uint8_t *record = NULL;
        int status;
        while ((status = window.next_record(buffer, used, &record)) == ABI_SUCCESS)
            add_activity_record(record);
        if (status != ABI_NO_MORE_RECORDS)
            window.unfinished++, seen.unfinished = true;
    }
    pthread_mutex_unlock(&lock);
    buffers_take_back(buffer);
}

bool recorder_work_started(void)
{
    return work_started;
}

bool recorder_has_records(void)
{
    pthread_mutex_lock(&lock);
    bool any = window.finished;
    pthread_mutex_unlock(&lock);
    return any;
}

struct record_totals recorder_totals(void)
{
    pthread_mutex_lock(&lock);
    struct record_totals copy = totals;
    pthread_mutex_unlock(&lock);
    return copy;
}

bool recorder_open(struct shared_memory *shm, next_record_fn next_record)
{
    if (!buffers_prepare() || !entries_open(shm))
        return false;
    owner_pid = getpid();
    pthread_mutex_lock(&lock);
    memset(&window, 0, sizeof window);
    window.shm = shm;
    window.next_record = next_record;
    pthread_mutex_unlock(&lock);
    work_started = false;
    return true;
}

void recorder_close(uint64_t dropped_by_cupti)
{
    pthread_mutex_lock(&lock);
    window.shm->header.dropped = ring_close() + dropped_by_cupti;
    window.shm->header.unfinished = window.unfinished;
    window.shm = NULL;
    pthread_mutex_unlock(&lock);
    entries_close();
}

struct work_seen recorder_release(void)
{
    buffers_release();
    pthread_mutex_lock(&lock);
    struct work_seen all = seen;
    seen = (struct work_seen){ 0 };
    pthread_mutex_unlock(&lock);
    all.unfinished |= buffers_are_pending();
    return all;
}
