/* Rehearses a detach with no CUPTI, by diverting the job's imports from the CUDA runtime for a moment.
 *
 * A detach needs a thread that returns from a wait for its GPU, and no launch by any other while that one is held.
 * A launch shows by the check for errors that follows it. */
#define _GNU_SOURCE
#include "detach_forecast.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "../core/clock.h"
#include "../core/cuda_driver.h"
#include "../core/imports.h"
#include "graph_count.h"

#define WATCH_TIMEOUT (10000 * MS)
#define HOLD (50 * MS)
#define HOLDS_WANTED 3u
#define MAX_DISTURBED_HOLDS 3u /* a thread that prefetches falls silent; one that works by itself never does */
#define MAX_IMPORTS 64u

enum call { STREAM_SYNC, DEVICE_SYNC, LAST_ERROR, CALL_COUNT };

static void *_Atomic originals[CALL_COUNT];
static struct {
    struct import import;
    enum call call;
} diverted[MAX_IMPORTS];
static unsigned diverted_count;
static _Atomic bool is_watching, is_holding, was_disturbed;
static _Atomic unsigned quiet_holds, disturbed_holds;

static int hold_after(int status)
{
    if (status != 0 || !is_watching)
        return status;
    if (atomic_exchange(&is_holding, true)) {
        was_disturbed = true;
        return status;
    }
    int saved_errno = errno;
    was_disturbed = false;
    for (int64_t until = monotonic_ns() + HOLD; !was_disturbed && monotonic_ns() < until;)
        usleep(1000);
    if (was_disturbed ? ++disturbed_holds >= MAX_DISTURBED_HOLDS : ++quiet_holds >= HOLDS_WANTED)
        is_watching = false;
    is_holding = false;
    errno = saved_errno;
    return status;
}

static int synchronize_stream(void *stream)
{
    return hold_after(((int (*)(void *))originals[STREAM_SYNC])(stream));
}

static int synchronize_device(void)
{
    return hold_after(((int (*)(void))originals[DEVICE_SYNC])());
}

static int get_last_error(void)
{
    if (is_holding)
        was_disturbed = true;
    return ((int (*)(void))originals[LAST_ERROR])();
}

static const struct {
    const char *name;
    void *hook;
} calls[CALL_COUNT] = {
    [STREAM_SYNC] = { "cudaStreamSynchronize", (void *)synchronize_stream },
    [DEVICE_SYNC] = { "cudaDeviceSynchronize", (void *)synchronize_device },
    [LAST_ERROR] = { "cudaGetLastError", (void *)get_last_error },
};

static bool uses_runtime(const char *path, const char *needed)
{
    (void)path;
    return strstr(needed, "libcudart");
}

static void note_import(void *library, const char *name, const struct import *import)
{
    for (enum call call = 0; call < CALL_COUNT && diverted_count < MAX_IMPORTS; call++) {
        if (strcmp(name, calls[call].name) != 0)
            continue;
        /* If any of these differ, the process has two runtimes, or a tool that stands in for one. */
        void *own = dlsym(library, name), *first = dlsym(RTLD_DEFAULT, name);
        if (own && (!first || first == own) && (!originals[call] || originals[call] == own)
            && (!import->is_bound || import->found == (uintptr_t)own)) {
            originals[call] = own;
            diverted[diverted_count].import = *import;
            diverted[diverted_count++].call = call;
        }
    }
}

static const char *rehearse(bool (*should_abort)(void))
{
    diverted_count = quiet_holds = disturbed_holds = 0;
    imports_visit(uses_runtime, note_import);
    if (!originals[LAST_ERROR] || !(originals[STREAM_SYNC] || originals[DEVICE_SYNC]))
        return "its CUDA calls cannot be watched beforehand";
    is_watching = true;
    for (unsigned n = 0; n < diverted_count; n++)
        imports_replace(&diverted[n].import, diverted[n].import.found, (uintptr_t)calls[diverted[n].call].hook);
    for (int64_t end = monotonic_ns() + WATCH_TIMEOUT; is_watching && monotonic_ns() < end && !should_abort();)
        usleep(2000);
    is_watching = false;
    for (unsigned n = 0; n < diverted_count; n++)
        imports_replace(&diverted[n].import, (uintptr_t)calls[diverted[n].call].hook, diverted[n].import.found);
    if (quiet_holds >= HOLDS_WANTED || (quiet_holds >= HOLDS_WANTED - 1 && !disturbed_holds))
        return NULL;
    return disturbed_holds ? "several of its threads call CUDA at once"
                           : "it seldom waits for its GPU, the one safe time to detach";
}

const char *forecast_find_obstacle(struct shm_header *header, bool (*should_abort)(void))
{
    long graphs = count_job_graphs();
    if (graphs)
        return graphs < 0 ? "the driver does not say whether it uses CUDA graphs" : "it uses CUDA graphs";
    driver_list_devices(header);
    uint64_t contexts = header->primary_contexts;
    if (!contexts || contexts & (contexts - 1))
        return contexts ? "it uses several GPUs" : "it uses a CUDA context of its own making";
    return rehearse(should_abort);
}
