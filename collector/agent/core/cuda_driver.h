/* Declares the few CUDA driver functions that the agent calls. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "shared_memory.h"

enum {
    DRIVER_NOT_READY = 600,
    DRIVER_UNTIMED_EVENT = 2,
    DRIVER_THREAD_STREAM = 2,
    DRIVER_RELAXED_CAPTURE = 2,
    DRIVER_CAPTURE_ACTIVE = 1,
    DRIVER_NODE_KERNEL = 0,
    DRIVER_NODE_COPY = 1,
    DRIVER_NODE_MEMSET = 2,
    DRIVER_NODE_GRAPH = 4,
    DRIVER_NODE_CONDITIONAL = 13,
};

/* CUDA_KERNEL_NODE_PARAMS, of any version. */
struct driver_kernel_node {
    void *function;
    uint32_t grid[3], block[3];
    uint64_t rest[12];
};

extern struct driver_api {
    int (*cuDeviceGet)(int *, int);
    int (*cuDeviceGetName)(char *, int, int);
    int (*cuDeviceGetUuid_v2)(void *, int); /* under MIG, the instance's own */
    int (*cuDevicePrimaryCtxGetState)(int, unsigned *, int *);
    int (*cuDevicePrimaryCtxRetain)(void **, int);
    int (*cuDevicePrimaryCtxRelease_v2)(int);
    int (*cuCtxGetDevice)(int *);
    int (*cuCtxPushCurrent_v2)(void *);
    int (*cuCtxPopCurrent_v2)(void **);
    int (*cuCtxSynchronize)(void);
    int (*cuThreadExchangeStreamCaptureMode)(int *);
    int (*cuStreamIsCapturing)(void *, int *);
    int (*cuEventCreate)(void **, unsigned);
    int (*cuEventQuery)(void *);
    int (*cuEventDestroy_v2)(void *);
    int (*cuGraphCreate)(void **, unsigned);
    int (*cuGraphDebugDotPrint)(void *, const char *, unsigned);
    int (*cuGraphDestroy)(void *);
    int (*cuStreamGetCaptureInfo_v2)(void *stream, int *status, void *id, void **graph, void *last, void *count);
    int (*cuGraphGetNodes)(void *graph, void **nodes, size_t *count);
    int (*cuGraphNodeGetType)(void *node, int *type);
    int (*cuGraphKernelNodeGetParams)(void *node, struct driver_kernel_node *);
    int (*cuGraphKernelNodeGetParams_v2)(void *node, struct driver_kernel_node *); /* NULL before CUDA 12 */
    int (*cuCtxRecordEvent)(void *context, void *event); /* NULL before CUDA 12.5 */
} driver;

/* Fills `driver`. Returns false if a function of CUDA 11.4 is missing. */
bool driver_load(void);

/* Returns whether the job's driver is known to have no function of this name. */
bool driver_lacks(const char *name);

/* Lists the job's GPUs in the header. Records use the job's GPU numbers; the UUIDs map those to NVML's. */
void driver_list_devices(struct shm_header *header);
