#define _GNU_SOURCE
#include "records.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cupti_abi.h"
#include "hash.h"
#include "timebase.h"

#define BUFFER_BYTES ((size_t)256 << 10)
#define BUFFERS 256u
#define NAME_SLOTS 16384u
#define NAME_PROBES 32u

/* The arena is never unmapped: a late write by CUPTI to a buffer that it has
 * handed back must not fault. Its pages are given up instead, once CUPTI is left;
 * any sooner, and the job's threads would pay to fault them in again. */
static uint8_t *arena;
static _Atomic bool lent[BUFFERS];
static _Atomic pid_t owner;
static _Atomic bool taking, started;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct link *link; /* NULL between captures */
    next_record_fn next_record;
    uint64_t head, finished, dropped, unfinished;
    uint32_t names_size, name_count;
    struct { uint32_t offset, size; } slots[NAME_SLOTS];
} now;
static struct work_seen seen;

/* By content, since CUPTI may reuse a name's address once its module is unloaded. */
static uint32_t intern(const char *name, bool may_add)
{
    if (!name)
        return LINK_NO_NAME;
    uint32_t length = (uint32_t)strnlen(name, LONGEST_NAME);
    uint32_t first = (uint32_t)(hash(0, name, length) >> 32);
    for (uint32_t probe = 0; probe < NAME_PROBES; probe++) {
        uint32_t slot = (first + probe) % NAME_SLOTS;
        if (now.slots[slot].size == 0) {
            if (!may_add || length + 1 > LINK_NAME_BYTES - now.names_size)
                break;
            memcpy(now.link->names + now.names_size, name, length);
            now.link->names[now.names_size + length] = '\0';
            now.slots[slot].offset = now.names_size;
            now.slots[slot].size = length + 1;
            now.names_size += length + 1;
            now.name_count++;
        }
        if (now.slots[slot].size == length + 1
            && memcmp(now.link->names + now.slots[slot].offset, name, length) == 0)
            return now.slots[slot].offset;
    }
    return LINK_NO_NAME;
}

#define READ(field, offset) ABI_READ(field, source, offset)

static void read_kernel(const uint8_t *source, struct link_record *record)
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
    record->name = intern(name, true);
}

static void read_memory(const uint8_t *source, uint32_t kind, struct link_record *record)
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

/* Waiting for room could hold up one of the job's threads. */
static void append(const struct link_record *record)
{
    if (now.head - now.link->header.tail >= LINK_RECORDS)
        now.dropped++;
    else
        now.link->ring[now.head++ % LINK_RECORDS] = *record;
}

static void note(const struct link_record *record)
{
    now.finished++;
    seen.graphs |= record->graph != 0;
    if (record->kind != KIND_KERNEL)
        return;
    if (!seen.kernels)
        seen.context = record->context, seen.stream = record->stream;
    seen.kernels = true;
    seen.contexts |= record->context != seen.context;
    seen.streams |= record->stream != seen.stream;
}

static void keep(const uint8_t *source)
{
    uint32_t kind;
    READ(kind, 0);
    if (kind != ABI_KIND_KERNEL && kind != ABI_KIND_COPY && kind != ABI_KIND_PEER_COPY
        && kind != ABI_KIND_MEMSET)
        return;

    struct link_record record = { .name = LINK_NO_NAME };
    READ(record.start, ABI_START);
    READ(record.end, ABI_END);
    if (record.start == 0 || record.end < record.start) {
        now.unfinished++;
        return;
    }
    record.start = timebase_convert(record.start), record.end = timebase_convert(record.end);
    if (kind == ABI_KIND_KERNEL)
        read_kernel(source, &record);
    else
        read_memory(source, kind, &record);
    note(&record);
    append(&record);
}

bool records_wanted(void)
{
    return taking;
}

void records_add_host(struct link_record record, const char *name)
{
    record.stream = (uint32_t)syscall(SYS_gettid);
    pthread_mutex_lock(&lock);
    if (now.link) {
        /* Ranges may have a new name each, and must leave room for the kernels'. */
        bool room = now.name_count < NAME_SLOTS / 2 && now.names_size < LINK_NAME_BYTES / 2;
        record.name = intern(name, room || record.kind == KIND_CALL);
        append(&record);
        now.link->header.head = now.head;
    }
    pthread_mutex_unlock(&lock);
}

void records_lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    /* With no buffer, CUPTI drops records and counts them. */
    *buffer = NULL;
    *size = *most_records = 0;
    started = true;
    for (size_t index = 0; index < BUFFERS; index++) {
        if (!atomic_exchange(&lent[index], true)) {
            *buffer = arena + index * BUFFER_BYTES;
            *size = BUFFER_BYTES;
            return;
        }
    }
}

void records_take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    size_t index = ((uintptr_t)buffer - (uintptr_t)arena) / BUFFER_BYTES;
    /* The buffer may be an earlier profiler's; a forked child shares the ring but not the lock. */
    if (index >= BUFFERS || getpid() != owner)
        return;

    pthread_mutex_lock(&lock);
    if (now.link && used) {
        uint8_t *record = NULL;
        int status;
        while ((status = now.next_record(buffer, used, &record)) == ABI_SUCCESS)
            keep(record);
        if (status != ABI_NO_MORE_RECORDS)
            now.unfinished++;
        now.link->header.head = now.head;
    }
    pthread_mutex_unlock(&lock);
    lent[index] = false;
}

bool records_awaited(void)
{
    for (size_t index = 0; index < BUFFERS; index++)
        if (lent[index])
            return true;
    return false;
}

bool records_started(void)
{
    return started;
}

bool records_arrived(void)
{
    pthread_mutex_lock(&lock);
    bool any = now.finished;
    pthread_mutex_unlock(&lock);
    return any;
}

/* A forked child shares the ring, and its copy of the lock may be held for ever. */
void records_stop_host(void)
{
    taking = false;
}

bool records_open(struct link *link, next_record_fn next_record)
{
    if (!arena) {
        void *memory = mmap(NULL, BUFFERS * BUFFER_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED)
            return false;
        madvise(memory, BUFFERS * BUFFER_BYTES, MADV_NOHUGEPAGE);
        arena = memory;
        owner = getpid();
        pthread_atfork(NULL, NULL, records_stop_host);
    }
    pthread_mutex_lock(&lock);
    memset(&now, 0, sizeof now);
    now.link = link;
    now.next_record = next_record;
    pthread_mutex_unlock(&lock);
    started = false;
    taking = true;
    return true;
}

void records_close(uint64_t dropped_by_cupti)
{
    pthread_mutex_lock(&lock);
    now.link->header.dropped = now.dropped + dropped_by_cupti;
    now.link->header.unfinished = now.unfinished;
    seen.unfinished |= now.unfinished != 0;
    now.link = NULL;
    pthread_mutex_unlock(&lock);
}

struct work_seen records_release(void)
{
    for (size_t index = 0; arena && index < BUFFERS; index++) {
        if (!atomic_exchange(&lent[index], true)) {
            madvise(arena + index * BUFFER_BYTES, BUFFER_BYTES, MADV_DONTNEED);
            lent[index] = false;
        }
    }
    pthread_mutex_lock(&lock);
    struct work_seen all = seen;
    seen = (struct work_seen){ 0 };
    pthread_mutex_unlock(&lock);
    all.unfinished |= records_awaited();
    return all;
}
