/* Compares each graph launch's stream with that of the one before. */
#define _GNU_SOURCE
#include "parallel_graphs.h"

#include <pthread.h>
#include <unistd.h>

#include "../core/clock.h"
#include "../core/cuda_driver.h"
#include "../cupti/cupti_abi.h"

#define WATCH_TIME (100 * MS)
#define MEMORY_TIME (1000 * MS)

static _Atomic uintptr_t last_stream;
static _Atomic int64_t last_launch_at, last_parallel_at;

/* A default stream's handle may mean another stream on each thread. */
static uintptr_t read_stream(const void *data)
{
    const char *name;
    const uintptr_t *arguments;
    ABI_READ(name, data, ABI_CALL_NAME);
    ABI_READ(arguments, data, ABI_CALL_ARGUMENTS);
    uintptr_t stream = arguments ? arguments[1] : 0;
    return stream == DRIVER_THREAD_STREAM || (!stream && strstr(name, "_pt")) ? (uintptr_t)pthread_self() : stream;
}

static bool is_recent(int64_t time, int64_t now)
{
    return time && now - time < MEMORY_TIME;
}

void parallel_note_launch(const void *data, bool overlaps_another)
{
    int64_t now = monotonic_ns();
    uintptr_t stream = read_stream(data);
    bool is_other_stream = atomic_exchange(&last_stream, stream) != stream;
    if ((is_recent(atomic_exchange(&last_launch_at, now), now) && is_other_stream) || overlaps_another)
        last_parallel_at = now;
}

bool parallel_seen_lately(void)
{
    return is_recent(last_parallel_at, monotonic_ns());
}

void parallel_watch(void)
{
    for (int64_t end = monotonic_ns() + WATCH_TIME; monotonic_ns() < end && !parallel_seen_lately();)
        usleep(1000);
}
