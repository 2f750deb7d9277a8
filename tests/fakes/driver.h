/* What the stand-in job, driver and CUPTI know of each other. */
#include <stdint.h>

enum { WORK_COPY = 1, WORK_MEMSET = 2, WORK_KERNEL = 10, WORK_PEER_COPY = 22 };

struct work {
    uint32_t kind, device, stream, graph;
    uint64_t node, start, end, bytes;
    const char *name;
    void *instance; /* of its graph */
};

/* The numbers are the real driver's. */
enum {
    CALL_STREAM_SYNC = 126,
    CALL_FREE = 245,
    CALL_COPY = 276,
    CALL_LAUNCH = 307,
    CALL_IS_CAPTURING = 498,
    CALL_BEGIN_CAPTURE = 539,
    CALL_END_CAPTURE = 496,
    CALL_CONTEXT_DESTROY = 322,
    CALL_GRAPH_LAUNCH = 514,
    CALL_GRAPH_INSTANTIATE = 643,
    CALL_DEVICE_SYNC = 800,
    CALL_NEWER_THAN_DRIVER = 819,
};

/* CUPTI's way round a call: `body` runs between the two callbacks. */
extern void (*_Atomic driver_call_hook)(uint32_t id, void (*body)(const void *), const void *argument);
extern void (*_Atomic driver_node_hook)(uint64_t node, uint64_t original);
extern _Atomic uint64_t driver_busy_until, driver_awaited_stream;
extern _Atomic int driver_graphs, driver_job_graphs, driver_capturing; /* made, made by the job, and being captured */
void driver_call(uint32_t id);
void driver_wait(void);
int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
extern __thread int driver_device;

extern void (*_Atomic driver_hook)(const struct work *);
uint64_t driver_now(void);
/* Between the stand-in CUPTI and its range profiler. */
void range_profiler_sees(const struct work *work);
void range_profiler_check_call(uint32_t id);
int range_profiler_was_used(void);

void driver_launch(const struct work *work);
/* A launch that only adds a node to a graph. */
void driver_capture(const struct work *work);
