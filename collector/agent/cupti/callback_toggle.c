/* Tracks each callback's state and the threads inside its call, to disable it at a safe moment. */
#define _GNU_SOURCE
#include "callback_toggle.h"

#include <pthread.h>

#include "../core/clock.h"
#include "cupti_abi.h"
#include "loader.h"

#define SETTLE_TIME (3 * MS) /* a call not seen for this long is unlikely to start as we disable it */

enum toggle_state { OFF, ON, PENDING_OFF };

/* CUPTI needs these changes made one at a time. The job's threads never wait for this lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *const *subscription;
static _Atomic uint8_t states[MAX_CALLBACK_IDS];
static _Atomic int32_t threads_inside[MAX_CALLBACK_IDS];
static int64_t disable_requested_at;
static bool frozen;

static void turn_off(uint32_t id)
{
    cupti.cuptiEnableCallback(0, *subscription, ABI_DOMAIN_DRIVER, id);
    states[id] = OFF;
}

void toggle_reset(void *const *subscriber)
{
    pthread_mutex_lock(&lock);
    subscription = subscriber;
    frozen = false;
    for (uint32_t id = 0; id < MAX_CALLBACK_IDS; id++) {
        states[id] = OFF;
        threads_inside[id] = 0;
    }
    pthread_mutex_unlock(&lock);
}

int toggle_enable(uint32_t id)
{
    int status = ABI_SUCCESS;
    pthread_mutex_lock(&lock);
    if (states[id] == OFF) {
        threads_inside[id] = 0; /* a thread that entered just as it was disabled was never counted out */
        status = cupti.cuptiEnableCallback(1, *subscription, ABI_DOMAIN_DRIVER, id);
    }
    if (status == ABI_SUCCESS)
        states[id] = ON;
    pthread_mutex_unlock(&lock);
    return status;
}

void toggle_request_disable(uint32_t id)
{
    if (states[id] == ON) {
        states[id] = PENDING_OFF;
        disable_requested_at = monotonic_ns();
    }
}

bool toggle_disable_pending(bool force)
{
    bool none_pending = true, settled = monotonic_ns() - disable_requested_at > SETTLE_TIME;
    for (uint32_t id = 0; id < MAX_CALLBACK_IDS; id++) {
        if (states[id] != PENDING_OFF)
            continue;
        pthread_mutex_lock(&lock);
        if (states[id] == PENDING_OFF && (force || (settled && threads_inside[id] <= 0)))
            turn_off(id);
        none_pending &= states[id] != PENDING_OFF;
        pthread_mutex_unlock(&lock);
    }
    return none_pending;
}

void toggle_enter_call(uint32_t id)
{
    threads_inside[id]++;
}

void toggle_exit_call(uint32_t id)
{
    if (--threads_inside[id] > 0 || states[id] != PENDING_OFF || pthread_mutex_trylock(&lock))
        return;
    if (!frozen && states[id] == PENDING_OFF && threads_inside[id] <= 0)
        turn_off(id);
    pthread_mutex_unlock(&lock);
}

void toggle_freeze(bool on)
{
    pthread_mutex_lock(&lock);
    frozen = on;
    pthread_mutex_unlock(&lock);
}
