/* A stand-in libcuda. Unless FAKE_DEVICES says more, the job sees one GPU, which NVML calls number 1. */
#include "driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void (*_Atomic driver_hook)(const struct work *);
void (*_Atomic driver_call_hook)(uint32_t, void (*)(const void *), const void *);
void (*_Atomic driver_node_hook)(uint64_t, uint64_t);
_Atomic uint64_t driver_busy_until, driver_awaited_stream = 7;
_Atomic int driver_graphs, driver_job_graphs, driver_capturing;
__thread int driver_device;

uint64_t driver_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void call(uint32_t id, void (*body)(const void *), const void *argument)
{
    void (*hook)(uint32_t, void (*)(const void *), const void *) = driver_call_hook;
    if (hook)
        hook(id, body, argument);
    else
        body(argument);
}

static void submit(const void *argument)
{
    const struct work *work = argument;
    void (*hook)(const struct work *) = driver_hook;
    for (uint64_t until = driver_busy_until; work->end > until;)
        if (atomic_compare_exchange_weak(&driver_busy_until, &until, work->end))
            break;
    if (hook)
        hook(work);
}

void driver_launch(const struct work *work)
{
    driver_device = (int)work->device;
    call(work->graph ? CALL_GRAPH_LAUNCH : work->kind == WORK_KERNEL ? CALL_LAUNCH : CALL_COPY, submit, work);
}

static void add_node(const void *work)
{
    void (*hook)(uint64_t, uint64_t) = driver_node_hook;
    if (hook)
        hook(((const struct work *)work)->node, 0);
}

void driver_capture(const struct work *work)
{
    call(CALL_LAUNCH, add_node, work);
}

void driver_wait(void)
{
    while (driver_now() < driver_busy_until)
        usleep(1000);
}

static void wait_if(const void *waits)
{
    if (waits)
        driver_wait();
}

static void begin_capture(const void *unused)
{
    (void)unused;
    driver_graphs++;
    driver_job_graphs++;
    driver_capturing++;
}

void driver_call(uint32_t id)
{
    uintptr_t stream = driver_awaited_stream;
    driver_capturing -= id == CALL_END_CAPTURE;
    call(id, id == CALL_BEGIN_CAPTURE ? begin_capture : wait_if, id == CALL_STREAM_SYNC || id == CALL_DEVICE_SYNC ? &stream : NULL);
}

/* For an idle stream it returns at once, while the others work on. */
void driver_wait_for_stream(int is_idle)
{
    uintptr_t stream = driver_awaited_stream;
    call(CALL_STREAM_SYNC, wait_if, is_idle ? NULL : &stream);
}

int cuInit(unsigned flags)
{
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = tool ? (int (*)(void))dlsym(tool, "InitializeInjection") : NULL;
    return (int)flags + (initialize && initialize() != 1);
}

int cuDeviceGetCount(int *count)
{
    *count = getenv("FAKE_DEVICES") ? atoi(getenv("FAKE_DEVICES")) : 1;
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    int count;
    cuDeviceGetCount(&count);
    *device = ordinal;
    return ordinal < count ? 0 : 101;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device)
{
    memset(uuid, 0, 16);
    uuid[15] = (unsigned char)(device + 1);
    return 0;
}
