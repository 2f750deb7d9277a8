/* The few calls of the CUDA driver that reading counters needs. */
#ifndef GPUTOP_DRIVER_H
#define GPUTOP_DRIVER_H

#include <stdbool.h>

enum { DRIVER_NOT_READY = 600, DRIVER_UNTIMED_EVENT = 2, DRIVER_THREAD_STREAM = 2 };

extern struct driver_api {
    int (*cuCtxGetDevice)(int *);
    int (*cuCtxPushCurrent_v2)(void *);
    int (*cuCtxPopCurrent_v2)(void **);
    int (*cuDeviceGetName)(char *, int, int);
    int (*cuStreamIsCapturing)(void *, int *);
    int (*cuEventCreate)(void **, unsigned);
    int (*cuEventQuery)(void *);
    int (*cuEventDestroy_v2)(void *);
    int (*cuCtxRecordEvent)(void *context, void *event); /* since CUDA 12.5 */
} driver;

/* Fills `driver`. False if one is missing. */
bool driver_load(void);

#endif
