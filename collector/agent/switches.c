#define _GNU_SOURCE
#include "switches.h"

#include <pthread.h>

#include "clock.h"
#include "cupti_abi.h"
#include "library.h"

#define QUIET (3 * MS) /* a call that has not come by in this time is unlikely to as we turn it off */

enum position { OFF, ON, RETIRING };

/* CUPTI wants these changes made one at a time. The job's threads never wait for it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *const *subscription;
static _Atomic uint8_t positions[MOST_CALLS];
static _Atomic int32_t inside[MOST_CALLS];
static int64_t retired_at;
static bool frozen;

static void turn_off(uint32_t id)
{
    api.cuptiEnableCallback(0, *subscription, ABI_DOMAIN_DRIVER, id);
    positions[id] = OFF;
}

void switches_reset(void *const *subscriber)
{
    pthread_mutex_lock(&lock);
    subscription = subscriber;
    frozen = false;
    for (uint32_t id = 0; id < MOST_CALLS; id++) {
        positions[id] = OFF;
        inside[id] = 0;
    }
    pthread_mutex_unlock(&lock);
}

int switches_on(uint32_t id)
{
    int status = ABI_SUCCESS;
    pthread_mutex_lock(&lock);
    if (positions[id] == OFF)
        status = api.cuptiEnableCallback(1, *subscription, ABI_DOMAIN_DRIVER, id);
    if (status == ABI_SUCCESS)
        positions[id] = ON;
    pthread_mutex_unlock(&lock);
    return status;
}

void switches_retire(uint32_t id)
{
    if (positions[id] == ON) {
        positions[id] = RETIRING;
        retired_at = steady_time();
    }
}

bool switches_sweep(bool force)
{
    bool clear = true, quiet = steady_time() - retired_at > QUIET;
    for (uint32_t id = 0; id < MOST_CALLS; id++) {
        if (positions[id] != RETIRING)
            continue;
        pthread_mutex_lock(&lock);
        if (positions[id] == RETIRING && (force || (quiet && inside[id] <= 0)))
            turn_off(id);
        clear &= positions[id] != RETIRING;
        pthread_mutex_unlock(&lock);
    }
    return clear;
}

void switches_enter(uint32_t id)
{
    inside[id]++;
}

void switches_exit(uint32_t id)
{
    if (--inside[id] > 0 || positions[id] != RETIRING || pthread_mutex_trylock(&lock))
        return;
    if (!frozen && positions[id] == RETIRING && inside[id] <= 0)
        turn_off(id);
    pthread_mutex_unlock(&lock);
}

void switches_freeze(bool on)
{
    pthread_mutex_lock(&lock);
    frozen = on;
    pthread_mutex_unlock(&lock);
}
