/* A stand-in libcupti. It aborts the job on the calls that kill a real one. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct kernel {
    uint32_t kind;
    uint16_t cache, registers;
    uint64_t modes, start, end, completed;
    uint32_t device, context, stream, grid[3], block[3], static_shared, dynamic_shared;
    uint32_t local[2], correlation;
    uint64_t grid_id;
    const char *name;
    uint64_t launch[4], node;
    uint32_t shared_limit, graph;
    uint8_t rest[56];
};

struct memory {
    uint32_t kind;
    uint8_t direction, source, destination, flags;
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation, peer[3], peer_correlation;
    uint64_t node;
    uint64_t graph_or_peer_node;
    uint64_t peer_graph;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void (*request)(uint8_t **, size_t *, size_t *);
static void (*complete)(void *, uint32_t, uint8_t *, size_t, size_t);
static _Atomic int subscribed;
static uint64_t kinds, latest_end;
static uint8_t *buffer;
static size_t capacity, used, dropped;
static uint32_t correlation;

static size_t size_of(const uint8_t *record)
{
    return *(const uint32_t *)record == WORK_KERNEL ? sizeof(struct kernel) : sizeof(struct memory);
}

static void hand_back(void)
{
    if (buffer)
        complete(NULL, 0, buffer, capacity, used);
    buffer = NULL;
    used = latest_end = 0;
}

static void append(const void *record, uint64_t end)
{
    size_t most;
    if (buffer && used + size_of(record) > capacity)
        hand_back();
    if (!buffer)
        request(&buffer, &capacity, &most);
    if (!buffer) {
        dropped++;
        return;
    }
    memcpy(buffer + used, record, size_of(record));
    used += size_of(record);
    latest_end = end > latest_end ? end : latest_end;
}

static void observe(const struct work *work)
{
    pthread_mutex_lock(&lock);
    if (kinds >> work->kind & 1) {
        struct kernel kernel = {
            .kind = work->kind, .registers = 32, .start = work->start, .end = work->end,
            .device = work->device, .context = 1, .stream = work->stream, .grid = { 4, 16, 32 },
            .block = { 256, 2, 1 }, .static_shared = 1024, .dynamic_shared = 512,
            .correlation = ++correlation, .name = work->name, .node = work->node,
            .graph = work->graph,
        };
        struct memory memory = {
            .kind = work->kind, .direction = 1, .source = 1, .destination = 3, .bytes = work->bytes,
            .start = work->start, .end = work->end, .device = work->device, .context = 1,
            .stream = work->stream, .correlation = correlation, .node = work->node,
            .graph_or_peer_node = work->graph,
        };
        if (work->kind == WORK_PEER_COPY) {
            memory.direction = 10, memory.source = 3;
            memory.correlation = 0, memory.peer_correlation = correlation;
        }
        append(work->kind == WORK_KERNEL ? (void *)&kernel : (void *)&memory, work->end);
    }
    pthread_mutex_unlock(&lock);
}

static int setting(const char *name, int otherwise)
{
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

static void need_subscription(void)
{
    if (subscribed != 1)
        abort();
}

int cuptiGetVersion(uint32_t *version)
{
    *version = (uint32_t)setting("FAKE_CUPTI_VERSION", 130001);
    return 0;
}

int cuptiGetTimestamp(uint64_t *ns)
{
    *ns = driver_now();
    return 0;
}

int cuptiSubscribe(void **handle, void *callback, void *user)
{
    (void)callback, (void)user;
    int status = setting("FAKE_CUPTI_SUBSCRIBE", subscribed ? 39 : 0);
    subscribed += status == 0;
    *handle = &lock;
    return status;
}

int cuptiUnsubscribe(void *handle)
{
    need_subscription();
    if (handle != &lock || kinds || buffer)
        abort();
    subscribed = 0;
    return 0;
}

int cuptiActivityRegisterCallbacks(__typeof__(request) on_request, __typeof__(complete) on_complete)
{
    need_subscription();
    pthread_mutex_lock(&lock);
    request = on_request, complete = on_complete;
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiActivityEnable(uint32_t kind)
{
    need_subscription();
    if (kind == 51) /* whole graphs */
        abort();
    if (kind == WORK_MEMSET && setting("FAKE_CUPTI_ENABLE", 0))
        return setting("FAKE_CUPTI_ENABLE", 0);
    pthread_mutex_lock(&lock);
    kinds |= 1ULL << kind;
    pthread_mutex_unlock(&lock);
    driver_hook = observe;
    return 0;
}

int cuptiActivityDisable(uint32_t kind)
{
    need_subscription();
    pthread_mutex_lock(&lock);
    kinds &= ~(1ULL << kind);
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiActivityFlushAll(uint32_t forced)
{
    need_subscription();
    pthread_mutex_lock(&lock);
    uint64_t now = driver_now();
    for (size_t at = 0; forced && at < used; at += size_of(buffer + at)) {
        struct memory *record = (struct memory *)(buffer + at);
        if (record->end > now)
            record->start = record->end = 0;
    }
    if (forced || latest_end <= now)
        hand_back();
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiActivityGetNextRecord(uint8_t *records, size_t size, uint8_t **record)
{
    *record = *record ? *record + size_of(*record) : records;
    return *record < records + size ? 0 : 12;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count)
{
    (void)context, (void)stream;
    pthread_mutex_lock(&lock);
    *count = dropped + (size_t)setting("FAKE_CUPTI_DROPPED", 0);
    dropped = 0;
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiFinalize(void)
{
    abort();
}

int fake_cupti_subscribed(void)
{
    return subscribed;
}
