/* Implements markers as context-wide events or, on older drivers, as threads in cuCtxSynchronize. */
#define _GNU_SOURCE
#include "work_markers.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/prctl.h>

#include "../core/cuda_driver.h"

/* For each GPU, the thread that is waiting for its context. It may outlast the markers. */
static struct waiter {
    void *_Atomic context;
    _Atomic pthread_t thread;
} waiters[SHM_MAX_DEVICES];
static _Atomic unsigned waiting;

/* In any other mode, a thread's calls invalidate the graphs that other threads are capturing. */
static void set_relaxed_capture_mode(void)
{
    int mode = DRIVER_RELAXED_CAPTURE;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
}

bool markers_open(struct markers *markers, unsigned ordinal)
{
    unsigned flags;
    int active = 0;
    *markers = (struct markers){ 0 };
    set_relaxed_capture_mode();
    return driver.cuDeviceGet(&markers->device, (int)ordinal) == 0
        && driver.cuDevicePrimaryCtxGetState(markers->device, &flags, &active) == 0 && active
        && driver.cuDevicePrimaryCtxRetain(&markers->context, markers->device) == 0;
}

void markers_close(struct markers *markers)
{
    for (unsigned n = 0; n < MAX_MARKERS; n++)
        if (markers->events[n])
            driver.cuEventDestroy_v2(markers->events[n]);
    driver.cuDevicePrimaryCtxRelease_v2(markers->device);
}

bool markers_need_thread(void)
{
    return !driver.cuCtxRecordEvent;
}

bool markers_is_this_thread(void)
{
    for (unsigned n = 0; waiting && n < SHM_MAX_DEVICES; n++)
        if (waiters[n].thread == pthread_self())
            return true;
    return false;
}

static struct waiter *waiter_of(const struct markers *markers)
{
    return &waiters[(unsigned)markers->device % SHM_MAX_DEVICES];
}

static void *wait_for_context(void *argument)
{
    struct waiter *waiter = argument;
    prctl(PR_SET_NAME, "gputop-wait");
    waiter->thread = pthread_self();
    waiting++;
    set_relaxed_capture_mode();
    if (driver.cuCtxPushCurrent_v2(waiter->context) == 0)
        driver.cuCtxSynchronize();
    waiting--;
    waiter->thread = 0;
    waiter->context = NULL;
    return NULL;
}

/* A thread that is still waiting from an earlier capture is reused. */
static bool start_waiter_thread(struct markers *markers)
{
    struct waiter *waiter = waiter_of(markers);
    pthread_t thread;
    if (markers->placed != markers->reached)
        return true;
    if (!waiter->context) {
        waiter->context = markers->context;
        if (pthread_create(&thread, NULL, wait_for_context, waiter) != 0) {
            waiter->context = NULL;
            return false;
        }
        pthread_detach(thread);
    }
    markers->placed++;
    return true;
}

bool markers_place(struct markers *markers)
{
    if (markers_need_thread())
        return start_waiter_thread(markers);
    if (markers->placed - markers->reached == MAX_MARKERS)
        return true;
    void **event = &markers->events[markers->placed % MAX_MARKERS], *popped;
    if (!*event && driver.cuCtxPushCurrent_v2(markers->context) == 0) {
        if (driver.cuEventCreate(event, DRIVER_UNTIMED_EVENT) != 0)
            *event = NULL;
        driver.cuCtxPopCurrent_v2(&popped);
    }
    bool placed = *event && driver.cuCtxRecordEvent(markers->context, *event) == 0;
    markers->placed += placed;
    return placed;
}

/* An error counts as reached: after one, the context runs nothing more. */
static bool oldest_is_reached(const struct markers *markers)
{
    if (markers_need_thread())
        return !waiter_of(markers)->context;
    return driver.cuEventQuery(markers->events[markers->reached % MAX_MARKERS]) != DRIVER_NOT_READY;
}

bool markers_poll(struct markers *markers)
{
    unsigned before = markers->reached;
    while (markers->reached != markers->placed && oldest_is_reached(markers))
        markers->reached++;
    return markers->reached != before;
}
