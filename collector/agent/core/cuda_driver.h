/* Declares the few CUDA driver functions that the agent calls. */
#pragma once

#include <stdbool.h>

#include "shared_memory.h"

enum {
    DRIVER_NOT_READY = 600,
    DRIVER_UNTIMED_EVENT = 2,
    DRIVER_THREAD_STREAM = 2,
    DRIVER_RELAXED_CAPTURE = 2,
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
    int (*cuCtxRecordEvent)(void *context, void *event); /* NULL before CUDA 12.5 */
} driver;

/* Fills `driver`. Returns false if a function of CUDA 11.4 is missing. */
bool driver_load(void);

/* Lists the job's GPUs in the header. Records use the job's GPU numbers; the UUIDs map those to NVML's. */
void driver_list_devices(struct shm_header *header);
