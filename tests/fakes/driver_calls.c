/* The stand-in libcuda's contexts, events and graphs, and a kernel for Python to launch. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

#define LATENCY 4000 /* from a launch to its start on an idle GPU */

struct graph {
    size_t count;
    struct work nodes[64];
};

static _Atomic uint64_t queued_until[8];
static __thread int pushed[8], depth;
static __thread struct graph *capture;
static struct graph *_Atomic latest_capture;
static _Atomic int flushes;

static uint64_t next_start(uint64_t latency)
{
    uint64_t soonest = driver_now() + latency;
    return soonest > queued_until[driver_device] ? soonest : queued_until[driver_device];
}

static void run(struct work work)
{
    uint64_t start = next_start(LATENCY);
    work.start += start, work.end += start, work.device = (uint32_t)driver_device;
    queued_until[driver_device] = work.end;
    driver_launch(&work);
}

void fake_kernel(const char *name, int ns)
{
    struct work work = { .kind = WORK_KERNEL, .name = strdup(name), .stream = 7, .end = (uint64_t)ns };
    if (!capture)
        return run(work);
    work.node = 4ULL << 32 | (capture->count + 1);
    driver_capture(&work);
    capture->nodes[capture->count++] = work;
}

/* On another stream, over the last `ns` of the kernel before. */
void fake_kernel_beside(const char *name, int ns)
{
    queued_until[driver_device] -= (uint64_t)ns;
    driver_launch(&(struct work){ .kind = WORK_KERNEL, .name = strdup(name), .stream = 9,
                                  .start = queued_until[driver_device],
                                  .end = queued_until[driver_device] + (uint64_t)ns });
    queued_until[driver_device] += (uint64_t)ns;
}

int fake_flushes(void) { return flushes; }

int cuMemsetD8Async(void)
{
    flushes++;
    run((struct work){ .kind = WORK_MEMSET, .stream = 7, .end = 30000 });
    return 0;
}

int cuGetErrorName(int status, const char **name) { return *name = "CUDA_ERROR_STAND_IN", !status; }
int cuDeviceGetName(char *name, int size) { return snprintf(name, (size_t)size, "%s", getenv("FAKE_GPU") ?: "GPU") < 0; }
int cuCtxDestroy_v2(void) { abort(); } /* only looked for */
int cuDeviceGetAttribute(int *value) { return *value = 50 << 20, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { return *flags = 0, *active = !device && !getenv("FAKE_OWN_CONTEXT"), 0; }
int cuDevicePrimaryCtxRelease_v2(void) { return 0; }
int cuDevicePrimaryCtxRetain(uintptr_t *context, int device) { return *context = (uintptr_t)device + 1, 0; }
int cuCtxGetDevice(int *device) { return *device = driver_device, 0; }
int cuCtxPushCurrent_v2(uintptr_t context) { return pushed[depth++] = driver_device, driver_device = (int)context - 1, 0; }
int cuCtxPopCurrent_v2(void) { return driver_device = pushed[--depth], 0; }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }

/* The real one spoils the graph, and the job then fails. */
static void need_no_capture(void)
{
    if (driver_capturing)
        abort();
}

int cuCtxSynchronize(void) { return need_no_capture(), driver_call(CALL_DEVICE_SYNC), 0; }

int cuEventCreate(uint64_t **event) { return !(*event = calloc(1, sizeof **event)); }
int cuEventRecord(uint64_t *event) { return *event = next_start(0), 0; }
#ifndef OLD_DRIVER
int cuCtxRecordEvent(void *context, uint64_t *event) { return need_no_capture(), *event = driver_busy_until, !context; }
#endif
int cuEventQuery(uint64_t *event) { return driver_now() < *event ? 600 : 0; }
int cuEventElapsedTime(float *ms, uint64_t *start, uint64_t *end) { return *ms = (float)(*end - *start) / 1e6f, 0; }
int cuEventDestroy_v2(void *event) { return free(event), 0; }
int cuMemAlloc_v2(void **memory) { return getenv("FAKE_FULL") || !(*memory = malloc(1)); }
int cuMemFree_v2(void *memory) { return free(memory), 0; }
int cuStreamCreate(uintptr_t *stream) { return *stream = 11, 0; }

int cuStreamIsCapturing(void *stream, int *status) { return (void)stream, *status = capture != NULL, 0; }
int cuStreamBeginCapture_v2(void) { driver_graphs++; driver_job_graphs++; return !(latest_capture = capture = calloc(1, sizeof *capture)); }
void fake_join_capture(void) { capture = latest_capture; } /* as a thread that launches into the same stream */
int cuStreamGetCaptureInfo_v2(void *stream, int *status, void *id, struct graph **graph) { return (void)id, *status = (*graph = latest_capture) != NULL, !stream; }
int cuStreamEndCapture(void *stream, struct graph **graph) { *graph = capture; latest_capture = capture = NULL; return !stream; }
void fake_remove_first_node(struct graph *graph) { memmove(graph->nodes, graph->nodes + 1, --graph->count * sizeof *graph->nodes); }
int cuGraphExecDestroy(void) { return 0; }
int cuGraphDestroy(void *graph) { return free(graph), 0; }
int cuGraphCreate(int **graph) { return *graph = malloc(sizeof **graph), **graph = ++driver_graphs, 0; }

int cuGraphGetNodes(struct graph *graph, struct work **nodes, size_t *count)
{
    if (getenv("FAKE_COUNT_MS"))
        usleep(1000 * (useconds_t)atoi(getenv("FAKE_COUNT_MS")));
    for (size_t n = 0; nodes && n < graph->count; n++)
        nodes[n] = &graph->nodes[n];
    return *count = graph->count, 0;
}

/* By its name, a kernel stands for a copy, a node that holds a graph, or one that is later given another grid. */
int cuGraphNodeGetType(const struct work *node, int *type)
{
    return *type = !strcmp(node->name, "memcpy128") ? 1 : !strcmp(node->name, "nested") ? 4 : 0, 0;
}

int cuGraphKernelNodeGetParams(const struct work *node, uint32_t *parameters)
{
    memcpy(parameters + 2, (uint32_t[]){ strcmp(node->name, "resized") ? 4 : 5, 16, 32, 256, 2, 1 }, 24);
    return 0;
}

int cuGraphDebugDotPrint(int *graph, const char *path)
{
    FILE *file = fopen(path, "w");
    fprintf(file, "digraph dot {\nsubgraph cluster_%d {\nlabel=\"graph_%d\"", *graph, *graph);
    return fclose(file);
}

int cuGraphInstantiateWithFlags(struct graph **instance, struct graph *graph)
{
    void (*hook)(uint64_t, uint64_t) = driver_node_hook;
    for (size_t n = 0; hook && n < graph->count; n++)
        hook(5ULL << 32 | n, graph->nodes[n].node);
    return !(*instance = memcpy(malloc(sizeof *graph), graph, sizeof *graph));
}

int cuGraphLaunch(struct graph *graph)
{
    for (size_t n = 0; n < graph->count; n++) {
        graph->nodes[n].graph = 5, graph->nodes[n].node = 5ULL << 32 | n, graph->nodes[n].instance = graph;
        run(graph->nodes[n]);
    }
    return 0;
}
