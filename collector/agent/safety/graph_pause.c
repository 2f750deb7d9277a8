/* Makes new graph calls wait at their entry, where they do not count as in progress. */
#define _GNU_SOURCE
#include "graph_pause.h"

#include <stdatomic.h>
#include <unistd.h>

#include "../core/clock.h"
#include "../cupti/callback_toggle.h"

#define CALLS_END_TIMEOUT (250 * MS) /* a launch that waits for room in its queue may need another thread's */

static _Atomic bool is_paused;

bool pause_graph_calls(bool (*any_in_progress)(void))
{
    is_paused = true;
    for (int64_t deadline = monotonic_ns() + CALLS_END_TIMEOUT; any_in_progress(); usleep(50)) {
        if (monotonic_ns() > deadline) {
            resume_graph_calls();
            return false;
        }
    }
    return true;
}

void resume_graph_calls(void)
{
    is_paused = false;
}

void pause_hold_call(uint32_t id)
{
    while (is_paused) {
        toggle_uncount_call(id);
        while (is_paused)
            usleep(50);
        toggle_enter_call(id);
    }
}
