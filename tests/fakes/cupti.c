/* A stand-in libcupti. It aborts the job on the calls that kill a real one.
 * Built with NEWER, it tells which kinds are enabled, and lacks the code that the guard knows. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cupti_buffers.h"
#include "driver.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void release_lock(void) { pthread_mutex_unlock(&lock); }

/* A test's forked child may launch, and must not inherit the lock from a flush. */
__attribute__((constructor)) static void hold_lock_across_forks(void)
{
    pthread_atfork(take_lock, release_lock, release_lock);
}

static uint64_t (*_Atomic own_clock)(void); /* taken to count 3 ticks a nanosecond */
static _Atomic int longest_hold_ms;
static _Atomic int subscribed;
static uint64_t kinds;
static _Atomic uint32_t last_correlation;
static __thread uint32_t correlation;
static __thread int in_exit_callback, never_returned;
static __thread struct external_id external_ids[64];
static __thread int external_depth;
static _Atomic int external_ids_open;

struct call {
    uint32_t site;
    const char *name;
    const void *parameters;
    int *result;
    const void *symbol, *context;
    uint32_t context_id;
    uint64_t *scratch;
    uint32_t correlation;
};

static const char *const call_names[1024] = {
    [CALL_STREAM_SYNC] = "cuStreamSynchronize",  [CALL_COPY] = "cuMemcpyHtoD_v2",
    [CALL_LAUNCH] = "cuLaunchKernel",            [CALL_IS_CAPTURING] = "cuStreamIsCapturing",
    [CALL_GRAPH_LAUNCH] = "cuGraphLaunch",       [CALL_DEVICE_SYNC] = "cuCtxSynchronize_v2",
    [CALL_GRAPH_INSTANTIATE] = "cuGraphInstantiateWithFlags",
    [CALL_BEGIN_CAPTURE] = "cuStreamBeginCapture_v2", [CALL_END_CAPTURE] = "cuStreamEndCapture",
    [CALL_CONTEXT_DESTROY] = "cuCtxDestroy_v2",     [CALL_FREE] = "cuMemFree_v2",
    [CALL_NEWER_THAN_DRIVER] = "cuGraphLaunchWithArguments",
};
static void (*_Atomic callback)(void *, uint32_t, uint32_t, const void *);
static _Atomic char call_enabled[1024], resource_enabled[32];
static _Atomic int attached, finalizes, unfit_to_finalize;
static pthread_t worker;
static sem_t detached;

static void observe(const struct work *work)
{
    pthread_mutex_lock(&lock);
    uint64_t rate = own_clock ? 3 : 1, start = work->start * rate, end = work->end * rate;
    if (external_depth && kinds >> KIND_EXTERNAL_ID & 1 && kinds >> KIND_RUNTIME_CALL & 1) {
        external_ids[external_depth - 1].correlation = correlation;
        buffers_append(&external_ids[external_depth - 1], 0);
    }
    if (kinds >> work->kind & 1) {
        struct kernel kernel = {
            .kind = work->kind, .registers = 32, .start = start, .end = end,
            .device = work->device, .context = work->device + 1, .stream = work->stream, .grid = { 4, 16, 32 },
            .block = { 256, 2, 1 }, .static_shared = 1024, .dynamic_shared = 512,
            .correlation = correlation, .name = work->name, .node = work->node,
            .graph = work->graph,
        };
        struct memory memory = {
            .kind = work->kind, .direction = 1, .source = 1, .destination = 3, .bytes = work->bytes,
            .start = start, .end = end, .device = work->device, .context = 1,
            .stream = work->stream, .correlation = correlation, .node = work->node,
            .graph_or_peer_node = work->graph,
        };
        if (work->kind == WORK_PEER_COPY) {
            memory.direction = 10, memory.source = 3;
            memory.correlation = 0, memory.peer_correlation = correlation;
        }
        buffers_append(work->kind == WORK_KERNEL ? (void *)&kernel : (void *)&memory, end);
    }
    pthread_mutex_unlock(&lock);
}

static void around_call(uint32_t id, void (*body)(const void *), const void *argument)
{
    int result = 0;
    uint64_t scratch = 0;
    struct call call = { .name = call_names[id], .parameters = argument, .result = &result, .scratch = &scratch };
    struct { void *function; uint32_t grid[3], block[3], shared; void *stream; } launch = {
        .grid = { 4, 16, 32 }, .block = { 256, 2, 1 },
    };
    if (id == CALL_LAUNCH) {
        call.parameters = &launch, call.symbol = ((const struct work *)argument)->name;
        call.context = (void *)(uintptr_t)(driver_device + 1);
    }
    if (id == CALL_GRAPH_LAUNCH && argument)
        call.parameters = &((const struct work *)argument)->instance;
    call.correlation = correlation = never_returned || (correlation && getenv("FAKE_ONE_ID")) ? correlation : ++last_correlation;
    void (*tell)(void *, uint32_t, uint32_t, const void *) = call_enabled[id] ? callback : NULL;
    if (id == CALL_GRAPH_LAUNCH || id == CALL_GRAPH_INSTANTIATE)
        unfit_to_finalize = 1;
    if (tell)
        tell(NULL, 1, id, &call);
    range_profiler_check_call(id);
    if (id == CALL_LAUNCH || id == CALL_GRAPH_LAUNCH)
        range_profiler_sees(argument);
    body(argument);
    call.site = in_exit_callback = 1;
    never_returned |= tell && !call_enabled[id] && attached; /* as the real one before 13.1 */
    if (tell && call_enabled[id])
        tell(NULL, 1, id, &call);
    in_exit_callback = 0;
}

/* Tells of a node that is new, or a copy of another. A node's handle is its id. */
static void tell_of_node(uint64_t node, uint64_t original)
{
    void (*tell)(void *, uint32_t, uint32_t, const void *) = callback;
    uint64_t graph_data[] = { 0, 0, node, original };
    const void *resource[] = { NULL, NULL, graph_data };
    unfit_to_finalize = attached;
    if (tell && resource_enabled[13])
        tell(NULL, 3, 13, resource);
    if (tell && resource_enabled[20] && original)
        tell(NULL, 3, 20, resource);
}

/* A launch into a stream that is being captured. */
void fake_cupti_add_node(void)
{
    tell_of_node(0, 0);
}

int cuptiGetGraphNodeId(void *node, uint64_t *id)
{
    return *id = (uintptr_t)node, 0;
}

int cuptiActivityPushExternalCorrelationId(uint32_t owner, uint64_t id)
{
    external_ids[external_depth++] = (struct external_id){ .kind = KIND_EXTERNAL_ID, .owner = owner, .id = id };
    external_ids_open++;
    return 0;
}

int cuptiActivityPopExternalCorrelationId(uint32_t owner, uint64_t *id)
{
    if (!external_depth || external_ids[external_depth - 1].owner != owner)
        abort();
    *id = external_ids[--external_depth].id;
    external_ids_open--;
    return 0;
}

int fake_cupti_external_ids(void)
{
    return external_ids_open;
}

static void *work_until_detached(void *unused)
{
    while (sem_wait(&detached))
        ;
    return unused;
}

/* The real one holds the job's CUDA calls meanwhile. */
static void wait_for_gpu(void)
{
    uint64_t began = driver_now();
    for (uint64_t until = driver_busy_until; driver_now() < until;)
        usleep(1000);
    int ms = (int)((driver_now() - began) / 1000000);
    longest_hold_ms = ms > longest_hold_ms ? ms : longest_hold_ms;
}

#if defined __x86_64__ && !defined NEWER
__attribute__((used)) static void *tables[8];
__asm__(".text; mov tables(%rip), %edx; lea tables(%rip), %rax; mov 8(%rax,%rdi,8), %rax;"
        "lea (%rax,%rsi,4), %rax; mov (%rax), %eax; test %eax, %eax; setne %al; ret");
#endif

/* As the real one, it waits for the GPU, and starts a thread with its caller's name. */
static void attach(void)
{
    if (attached)
        return;
    if (getenv("FAKE_LATE_KERNEL")) /* launched just as the attach begins */
        driver_busy_until = driver_now() + 1000000ULL * (uint64_t)atoi(getenv("FAKE_LATE_KERNEL"));
    wait_for_gpu();
    sem_init(&detached, 0, 0);
    pthread_create(&worker, NULL, work_until_detached, NULL);
    attached = 1;
    driver_call_hook = around_call;
    driver_node_hook = tell_of_node;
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
    uint64_t (*clock)(void) = own_clock;
    *ns = clock ? clock() : driver_now();
    return 0;
}

int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void))
{
    own_clock = clock;
    return 0;
}

int cuptiSubscribe(void **handle, void (*on_call)(void *, uint32_t, uint32_t, const void *), void *user)
{
    (void)user;
    int status = setting("FAKE_CUPTI_SUBSCRIBE", subscribed ? 39 : 0);
    if (status == 0) {
        subscribed++;
        attach();
        callback = on_call;
    }
    *handle = &lock;
    return status;
}

int cuptiUnsubscribe(void *handle)
{
    need_subscription();
    if (handle != &lock)
        abort();
#ifdef NEWER
    pthread_mutex_lock(&lock);
    if (kinds & ~(1ULL << KIND_PROBE)) /* it would end a tool's recording */
        abort();
    pthread_mutex_unlock(&lock);
#endif
    for (size_t id = 0; id < sizeof call_enabled; id++)
        if (call_enabled[id])
            abort();
    unfit_to_finalize = 1;
    subscribed = 0;
    return 0;
}

int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name)
{
    *name = domain == 1 && id < 1024 ? call_names[id] : NULL;
    return !*name;
}

int cuptiGetStreamIdEx(void *context, void *stream, uint8_t per_thread, uint32_t *id)
{
    (void)context, (void)per_thread;
    *id = (uint32_t)(uintptr_t)stream;
    return 0;
}

int cuptiEnableCallback(uint32_t on, void *handle, uint32_t domain, uint32_t id)
{
    need_subscription();
    if (on && domain == 1 && id == CALL_CONTEXT_DESTROY && setting("FAKE_CUPTI_CALLBACK", 0))
        return setting("FAKE_CUPTI_CALLBACK", 0);
    if (domain == 1 && id == CALL_NEWER_THAN_DRIVER && setting("FAKE_CUPTI_VERSION", 0) == 130200)
        return 1;
    if (domain == 1)
        call_enabled[id] = (char)on;
    else
        resource_enabled[id] = (char)on;
    return handle != &lock;
}

int cuptiActivityRegisterCallbacks(request_fn request, complete_fn complete)
{
    attach();
    pthread_mutex_lock(&lock);
    buffers_register(request, complete);
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiActivityEnable(uint32_t kind)
{
    attach();
    if (kind == 51) /* whole graphs */
        abort();
    static volatile uint64_t counter = 1; /* it happens to change by the same bit as the kinds, and lies before them */
    if (kind == KIND_PROBE && getenv("FAKE_DECOY"))
        counter += 1ULL << KIND_PROBE;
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
    if (kind == WORK_KERNEL)
        usleep(1000 * (useconds_t)setting("FAKE_DISABLE_MS", 0));
    if (kind == WORK_KERNEL && setting("FAKE_CUPTI_VERSION", 130001) < 130001) {
        wait_for_gpu();
        /* The real one sometimes kills such a job. The job's own profiler, on its main thread, is let off. */
        if (driver_job_graphs && syscall(SYS_gettid) != getpid())
            abort();
    }
    pthread_mutex_lock(&lock);
    kinds &= ~(1ULL << kind);
    pthread_mutex_unlock(&lock);
    return 0;
}

#ifdef NEWER
int cuptiActivityGetEnabledKinds(void *subscriber, void *list, uint32_t *size, uint32_t *count)
{
    if (subscriber || list || size || !attached) /* the last as in 13.2 */
        abort();
    pthread_mutex_lock(&lock);
    *count = (uint32_t)__builtin_popcountll(kinds);
    pthread_mutex_unlock(&lock);
    return 0;
}
#endif

int cuptiActivityFlushAll(uint32_t forced)
{
    pthread_mutex_lock(&lock);
    uint64_t now;
    cuptiGetTimestamp(&now);
    buffers_flush(forced, now);
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *count)
{
    (void)context, (void)stream;
    pthread_mutex_lock(&lock);
    *count = buffers_take_dropped() + (size_t)setting("FAKE_CUPTI_DROPPED", 0);
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuptiFinalize(void)
{
    need_subscription();
    pthread_mutex_lock(&lock);
    if (unfit_to_finalize || range_profiler_was_used() || !in_exit_callback || kinds || buffers_are_held()
        || driver_now() < driver_busy_until)
        abort();
    pthread_mutex_unlock(&lock);
    driver_hook = NULL;
    driver_call_hook = NULL;
    driver_node_hook = NULL;
    callback = NULL;
    for (size_t id = 0; id < sizeof call_enabled; id++)
        call_enabled[id] = resource_enabled[id % sizeof resource_enabled] = 0;
    sem_post(&detached);
    pthread_join(worker, NULL);
    finalizes++;
    attached = subscribed = 0;
    return 0;
}

int fake_cupti_finalizes(void)
{
    return finalizes;
}

int fake_cupti_attached(void)
{
    return attached;
}

int fake_cupti_held(void)
{
    return longest_hold_ms;
}

int fake_cupti_kinds(void)
{
    pthread_mutex_lock(&lock);
    int count = __builtin_popcountll(kinds);
    pthread_mutex_unlock(&lock);
    return count;
}

int fake_cupti_subscribed(void)
{
    return subscribed;
}
