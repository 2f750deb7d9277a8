/* A job's own profiler that records kernels, with a clock of 3 ticks a nanosecond.
 *
 * Built plainly, it never subscribes and registers its callbacks once. With KINETO it behaves as
 * PyTorch's does: it subscribes for good, unless KINETO_USE_DAEMON is set, registers at each start,
 * and has the objects that tell of its state. */
#include <stdbool.h>
#include <stdlib.h>

#include "driver.h"

int cuptiSubscribe(void **handle, void *callback, void *user);
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void));
int cuptiActivityRegisterCallbacks(void *request, void *complete);
int cuptiActivityEnable(uint32_t kind);
int cuptiActivityDisable(uint32_t kind);
int cuptiActivityFlushAll(uint32_t forced);
int cuptiActivityGetNextRecord(uint8_t *records, size_t size, uint8_t **record);

static _Atomic bool started, active;
static _Atomic int kernels;

static uint64_t ticks(void)
{
    return 3 * driver_now();
}

static void lend(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = malloc(*size = 1 << 20);
    *max_records = 0;
}

static void take(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
    (void)context, (void)stream, (void)size;
    for (uint8_t *record = NULL; used && !cuptiActivityGetNextRecord(buffer, used, &record);)
        kernels++;
    free(buffer);
}

int profiler_record(void)
{
    bool registers = !started;
#ifdef KINETO
    void *subscriber;
    if (!started && !getenv("KINETO_USE_DAEMON") && cuptiSubscribe(&subscriber, NULL, NULL))
        abort();
    registers = true;
#endif
    if (registers) {
        cuptiActivityRegisterTimestampCallback(ticks);
        cuptiActivityRegisterCallbacks(lend, take);
    }
    cuptiActivityEnable(WORK_KERNEL);
    started = active = true;
    return 0;
}

int profiler_pause(void)
{
    return cuptiActivityDisable(WORK_KERNEL);
}

/* Gives the number of kernels in the profile. */
int profiler_count(void)
{
    cuptiActivityDisable(WORK_KERNEL);
    cuptiActivityFlushAll(1);
    active = false;
    int count = kernels;
    kernels = 0;
    return count;
}

#ifdef KINETO
void init(void) __asm__("_ZN9libkineto21ActivityProfilerProxy4initEv");
bool is_active(void) __asm__("_ZN9libkineto21ActivityProfilerProxy8isActiveEv");
void *api(void) __asm__("_ZN9libkineto3apiEv");
extern void *vtable[] __asm__("_ZTVN9libkineto21ActivityProfilerProxyE");

void init(void) { }
bool is_active(void) { return active; }
static bool is_initialized(void) { return started; }

void *vtable[] = { NULL, NULL, NULL, NULL, init, is_initialized, is_active };

void *api(void)
{
    static void *profiler = vtable + 2, *kineto[] = { NULL, &profiler };
    return kineto;
}
#endif
