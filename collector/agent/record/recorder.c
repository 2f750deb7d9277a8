/* Converts CUPTI's activity records to shm_record, stores their names once, and appends them to the ring. */
#define _GNU_SOURCE
#include "recorder.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/hash.h"
#include "../cupti/cupti_abi.h"
#include "timestamps.h"

#define BUFFER_BYTES ((size_t)256 << 10)
#define MAX_BUFFERS 256u
#define NAME_SLOTS 16384u
#define MAX_NAME_PROBES 32u

/* The arena is never unmapped: a late write by CUPTI to a buffer that it has handed back must not fault. Its pages
 * are released instead, on unsubscribing; any sooner, and the job's threads would fault them in again. */
static uint8_t *arena;
static _Atomic bool held_by_cupti[MAX_BUFFERS];
static _Atomic pid_t owner_pid;
static _Atomic bool host_records_on, work_started;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct shared_memory *shm; /* NULL between captures */
    next_record_fn next_record;
    uint64_t head, finished, dropped, unfinished;
    uint32_t names_size, name_count;
    struct { uint32_t offset, size; } slots[NAME_SLOTS];
} window;
static struct work_seen seen;

/* Returns the name's offset. Compares contents: CUPTI may reuse a name's address once its module is unloaded. */
static uint32_t intern_name(const char *name, bool may_add)
{
    if (!name)
        return SHM_NO_NAME;
    uint32_t length = (uint32_t)strnlen(name, MAX_NAME_LENGTH);
    uint32_t first = (uint32_t)(hash(0, name, length) >> 32);
    for (uint32_t probe = 0; probe < MAX_NAME_PROBES; probe++) {
        uint32_t slot = (first + probe) % NAME_SLOTS;
        if (window.slots[slot].size == 0) {
            if (!may_add || length + 1 > SHM_NAME_BYTES - window.names_size)
                break;
            memcpy(window.shm->names + window.names_size, name, length);
            window.shm->names[window.names_size + length] = '\0';
            window.slots[slot].offset = window.names_size;
            window.slots[slot].size = length + 1;
            window.names_size += length + 1;
            window.name_count++;
        }
        if (window.slots[slot].size == length + 1
            && memcmp(window.shm->names + window.slots[slot].offset, name, length) == 0)
            return window.slots[slot].offset;
    }
    return SHM_NO_NAME;
}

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
    record->name = intern_name(name, true);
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

/* Drops the record if the ring is full: waiting for room could block one of the job's threads. */
static void append(const struct shm_record *record)
{
    if (window.head - window.shm->header.tail >= SHM_RING_RECORDS)
        window.dropped++;
    else
        window.shm->ring[window.head++ % SHM_RING_RECORDS] = *record;
}

static void note_work_seen(const struct shm_record *record)
{
    window.finished++;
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
    if (kind != ABI_KIND_KERNEL && kind != ABI_KIND_COPY && kind != ABI_KIND_PEER_COPY
        && kind != ABI_KIND_MEMSET)
        return;

    struct shm_record record = { .name = SHM_NO_NAME };
    READ(record.start, ABI_START);
    READ(record.end, ABI_END);
    if (record.start == 0 || record.end < record.start) {
        window.unfinished++;
        return;
    }
    record.start = timestamps_to_unix(record.start), record.end = timestamps_to_unix(record.end);
    if (kind == ABI_KIND_KERNEL)
        read_kernel(source, &record);
    else
        read_memory(source, kind, &record);
    note_work_seen(&record);
    append(&record);
}

bool recorder_wants_host_records(void)
{
    return host_records_on;
}

void recorder_add_host_record(struct shm_record record, const char *name)
{
    record.stream = (uint32_t)syscall(SYS_gettid);
    pthread_mutex_lock(&lock);
    if (window.shm) {
        /* Ranges may have a new name each, and must leave room for the kernels'. */
        bool room = window.name_count < NAME_SLOTS / 2 && window.names_size < SHM_NAME_BYTES / 2;
        record.name = intern_name(name, room || record.kind == KIND_CALL);
        append(&record);
        window.shm->header.head = window.head;
    }
    pthread_mutex_unlock(&lock);
}

void recorder_buffer_requested(uint8_t **buffer, size_t *size, size_t *max_records)
{
    /* With no buffer, CUPTI drops records and counts them. */
    *buffer = NULL;
    *size = *max_records = 0;
    work_started = true;
    for (size_t index = 0; index < MAX_BUFFERS; index++) {
        if (!atomic_exchange(&held_by_cupti[index], true)) {
            *buffer = arena + index * BUFFER_BYTES;
            *size = BUFFER_BYTES;
            return;
        }
    }
}

void recorder_buffer_completed(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    size_t index = ((uintptr_t)buffer - (uintptr_t)arena) / BUFFER_BYTES;
    /* The buffer may be an earlier profiler's; a forked child shares the ring but not the lock. */
    if (index >= MAX_BUFFERS || getpid() != owner_pid)
        return;

    pthread_mutex_lock(&lock);
    if (window.shm && used) {
        uint8_t *record = NULL;
        int status;
        while ((status = window.next_record(buffer, used, &record)) == ABI_SUCCESS)
            add_activity_record(record);
        if (status != ABI_NO_MORE_RECORDS)
            window.unfinished++;
        window.shm->header.head = window.head;
    }
    pthread_mutex_unlock(&lock);
    held_by_cupti[index] = false;
}

bool recorder_buffers_pending(void)
{
    for (size_t index = 0; index < MAX_BUFFERS; index++)
        if (held_by_cupti[index])
            return true;
    return false;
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

/* Also runs in a forked child, which shares the ring and whose copy of the lock may be held for ever. */
void recorder_stop_host_records(void)
{
    host_records_on = false;
}

bool recorder_open(struct shared_memory *shm, next_record_fn next_record)
{
    if (!arena) {
        void *memory = mmap(NULL, MAX_BUFFERS * BUFFER_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED)
            return false;
        madvise(memory, MAX_BUFFERS * BUFFER_BYTES, MADV_NOHUGEPAGE);
        arena = memory;
        owner_pid = getpid();
        pthread_atfork(NULL, NULL, recorder_stop_host_records);
    }
    pthread_mutex_lock(&lock);
    memset(&window, 0, sizeof window);
    window.shm = shm;
    window.next_record = next_record;
    pthread_mutex_unlock(&lock);
    work_started = false;
    host_records_on = true;
    return true;
}

void recorder_close(uint64_t dropped_by_cupti)
{
    pthread_mutex_lock(&lock);
    window.shm->header.dropped = window.dropped + dropped_by_cupti;
    window.shm->header.unfinished = window.unfinished;
    seen.unfinished |= window.unfinished != 0;
    window.shm = NULL;
    pthread_mutex_unlock(&lock);
}

struct work_seen recorder_release(void)
{
    for (size_t index = 0; arena && index < MAX_BUFFERS; index++) {
        if (!atomic_exchange(&held_by_cupti[index], true)) {
            madvise(arena + index * BUFFER_BYTES, BUFFER_BYTES, MADV_DONTNEED);
            held_by_cupti[index] = false;
        }
    }
    pthread_mutex_lock(&lock);
    struct work_seen all = seen;
    seen = (struct work_seen){ 0 };
    pthread_mutex_unlock(&lock);
    all.unfinished |= recorder_buffers_pending();
    return all;
}
