#define _GNU_SOURCE
#include "timebase.h"

#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "library.h"

#define SAME_CLOCK (100 * MS)
#define FIRST_SPAN_US 2000
#define TRIES 8

struct reading {
    uint64_t ticks;
    int64_t steady;
};

static struct reading first;
static _Atomic uint64_t first_ticks, first_unix;
static _Atomic double ns_per_tick; /* 0 if the timestamps are Unix time */

static uint64_t timestamp(void)
{
    uint64_t ticks = 0;
    api.cuptiGetTimestamp(&ticks);
    return ticks;
}

/* Both clocks at one moment: the quickest of several tries. */
static struct reading read_both(void)
{
    struct reading best = { 0 };
    int64_t quickest = INT64_MAX;
    for (int n = 0; n < TRIES; n++) {
        int64_t before = steady_time();
        uint64_t ticks = timestamp();
        int64_t took = steady_time() - before;
        if (took < quickest)
            quickest = took, best = (struct reading){ ticks, before + took / 2 };
    }
    return best;
}

static void measure_rate(void)
{
    struct reading now = read_both();
    if (now.ticks > first.ticks)
        ns_per_tick = (double)(now.steady - first.steady) / (double)(now.ticks - first.ticks);
}

void timebase_start(void)
{
    first = read_both();
    first_ticks = first.ticks;
    first_unix = unix_time() - (uint64_t)(steady_time() - first.steady);
    ns_per_tick = 0;
    if (llabs((int64_t)(first_unix - first_ticks)) > SAME_CLOCK) {
        usleep(FIRST_SPAN_US);
        measure_rate();
    }
}

void timebase_refine(void)
{
    if (ns_per_tick > 0)
        measure_rate();
}

uint64_t timebase_convert(uint64_t ticks)
{
    double rate = ns_per_tick;
    return rate > 0 ? first_unix + (uint64_t)(int64_t)((double)(int64_t)(ticks - first_ticks) * rate) : ticks;
}

uint64_t timebase_now(void)
{
    return timebase_convert(timestamp());
}
