/* Counts the threads inside graph calls, and makes new ones wait at the entry. */
#define _GNU_SOURCE
#include "graph_pause.h"

#include <stdatomic.h>
#include <unistd.h>

#include "../core/clock.h"

#define CALLS_END_TIMEOUT (250 * MS) /* a launch that waits for room in its queue may need another thread's */

static _Atomic bool is_paused;
static _Atomic int32_t threads_inside;

bool pause_graph_calls(void)
{
    is_paused = true;
    for (int64_t deadline = monotonic_ns() + CALLS_END_TIMEOUT; threads_inside > 0; usleep(50))
        if (monotonic_ns() > deadline)
            return is_paused = false;
    return true;
}

void resume_graph_calls(void)
{
    is_paused = false;
}

void pause_enter_call(void)
{
    while (threads_inside++, is_paused) {
        threads_inside--;
        while (is_paused)
            usleep(50);
    }
}

void pause_exit_call(void)
{
    threads_inside--;
}

void pause_reset(void)
{
    threads_inside = 0;
}
