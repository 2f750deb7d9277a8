/* The job's thread waits inside CUPTI's callback or a diverted call, before the driver has seen its call. */
#define _GNU_SOURCE
#include "first_graph.h"

#include <unistd.h>

#include "../core/agent.h"
#include "../core/clock.h"

#define MAX_HOLD (2000 * MS)

static _Atomic pid_t watching_pid; /* a forked child has no agent to wait for */
static _Atomic bool came;

void first_graph_watch(bool is_on)
{
    if (is_on)
        came = false;
    watching_pid = is_on ? getpid() : 0;
}

void first_graph_hold(void)
{
    if (!watching_pid || watching_pid != getpid())
        return;
    came = true;
    agent_wake();
    for (int64_t deadline = monotonic_ns() + MAX_HOLD; watching_pid; usleep(200))
        if (monotonic_ns() > deadline)
            watching_pid = 0;
}

bool first_graph_came(void)
{
    return came;
}
