/* Uses a callback for ranges alone, so operators do not pass through it. It needs no CUPTI. */
#define _GNU_SOURCE
#include "step_time.h"

#include <string.h>
#include <unistd.h>

#include "../core/clock.h"
#include "hook.h"
#include "library.h"

#define AVERAGE_OVER (1000 * MS)

static struct shm_header *shared_header;
static atomic_flag is_busy = ATOMIC_FLAG_INIT; /* guards the rest */
static uint64_t last_sequence, steps;
static int64_t first_began;

static void count_step(void)
{
    /* Autograd numbers its nodes. With no new one, this is a second optimizer of the same step. */
    uint64_t sequence = torch.next_sequence();
    if (sequence && sequence == last_sequence)
        return;
    last_sequence = sequence;
    int64_t time = monotonic_ns();
    steps++;
    if (first_began && time - first_began < AVERAGE_OVER)
        return;
    if (first_began && shared_header->pid == (uint32_t)getpid()) { /* a forked child has its parent's header */
        shared_header->step_ns = (uint64_t)(time - first_began) / steps;
        shared_header->step_ended = unix_ns();
    }
    first_began = time, steps = 0;
}

static void end_range(const void *function, void *context)
{
    (void)context;
    if (strncmp(torch.name(function), OPTIMIZER_STEP_PREFIX, sizeof OPTIMIZER_STEP_PREFIX - 1) != 0
        || atomic_flag_test_and_set(&is_busy))
        return;
    count_step();
    atomic_flag_clear(&is_busy);
}

bool step_time_start(struct shm_header *header)
{
    static bool is_started; /* a forked child inherits its parent's callback */
    shared_header = header;
    return is_started = is_started || hook_add_range_end(end_range);
}
