/* Serialises writers to the ring. The lock is held for the copy of one record, never while a buffer is parsed. */
#define _GNU_SOURCE
#include "ring.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/clock.h"
#include "../torch/iterations.h"

#define LEAVE_TIMEOUT (1000 * MS)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct shared_memory *shared; /* NULL between windows */
static uint64_t head, dropped;
static _Atomic bool admitting, takes_host_records;
static _Atomic int32_t threads_inside;

/* A forked child shares the ring, and its copy of the lock may be held for ever. */
static void stop_in_child(void)
{
    admitting = takes_host_records = false;
    threads_inside = 0;
}

void ring_admit_without_records(void)
{
    static bool registered;
    registered = registered || pthread_atfork(NULL, NULL, stop_in_child) == 0;
    admitting = true;
}

void ring_open(struct shared_memory *shm)
{
    pthread_mutex_lock(&lock);
    shared = shm;
    head = dropped = 0;
    pthread_mutex_unlock(&lock);
    ring_admit_without_records();
    takes_host_records = true;
}

void ring_stop_host_records(void)
{
    admitting = takes_host_records = false;
    for (int64_t deadline = monotonic_ns() + LEAVE_TIMEOUT; threads_inside > 0 && monotonic_ns() < deadline;)
        usleep(100);
}

uint64_t ring_close(void)
{
    pthread_mutex_lock(&lock);
    uint64_t lost = dropped;
    shared = NULL;
    pthread_mutex_unlock(&lock);
    return lost;
}

bool ring_wants_host_records(void)
{
    return takes_host_records;
}

bool ring_enter(void)
{
    if (!admitting)
        return false;
    threads_inside++;
    if (admitting)
        return true;
    ring_leave();
    return false;
}

void ring_leave(void)
{
    threads_inside--;
}

void ring_append(const struct shm_record *record)
{
    pthread_mutex_lock(&lock);
    if (shared && head - shared->header.tail < SHM_RING_RECORDS) {
        shared->ring[head++ % SHM_RING_RECORDS] = *record;
        atomic_store_explicit(&shared->header.head, head, memory_order_release);
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&lock);
}

void ring_add_host_record(struct shm_record record, const char *name)
{
    if (!takes_host_records || (iterations_exclude_now() && record.kind != KIND_RANGE_END) || !ring_enter())
        return;
    record.stream = (uint32_t)syscall(SYS_gettid);
    record.name = entries_intern_text(record.kind == KIND_CALL ? ENTRY_NAME : ENTRY_RANGE, name);
    ring_append(&record);
    ring_leave();
}
