/* Calibrates CUPTI's clock against the system's. */
#define _GNU_SOURCE
#include "timestamps.h"

#include <stdlib.h>
#include <unistd.h>

#include "../core/clock.h"
#include "../cupti/loader.h"

#define MAX_SAME_CLOCK_OFFSET (100 * MS)
#define CALIBRATION_US 2000
#define READ_ATTEMPTS 8

struct reading {
    uint64_t ticks;
    int64_t monotonic;
};

static struct reading first;
static _Atomic uint64_t first_ticks, first_unix;
static _Atomic double ns_per_tick; /* 0 if the timestamps are Unix time */

static uint64_t read_cupti_clock(void)
{
    uint64_t ticks = 0;
    cupti.cuptiGetTimestamp(&ticks);
    return ticks;
}

/* Reads both clocks at nearly one moment, by keeping the quickest of several attempts. */
static struct reading read_both_clocks(void)
{
    struct reading best = { 0 };
    int64_t quickest = INT64_MAX;
    for (int n = 0; n < READ_ATTEMPTS; n++) {
        int64_t before = monotonic_ns();
        uint64_t ticks = read_cupti_clock();
        int64_t took = monotonic_ns() - before;
        if (took < quickest)
            quickest = took, best = (struct reading){ ticks, before + took / 2 };
    }
    return best;
}

static void measure_rate(void)
{
    struct reading now = read_both_clocks();
    if (now.ticks > first.ticks)
        ns_per_tick = (double)(now.monotonic - first.monotonic) / (double)(now.ticks - first.ticks);
}

void timestamps_calibrate(void)
{
    first = read_both_clocks();
    first_ticks = first.ticks;
    first_unix = unix_ns() - (uint64_t)(monotonic_ns() - first.monotonic);
    ns_per_tick = 0;
    if (llabs((int64_t)(first_unix - first_ticks)) > MAX_SAME_CLOCK_OFFSET) {
        usleep(CALIBRATION_US);
        measure_rate();
    }
}

void timestamps_refine(void)
{
    if (ns_per_tick > 0)
        measure_rate();
}

uint64_t timestamps_to_unix(uint64_t ticks)
{
    double rate = ns_per_tick;
    return rate > 0 ? first_unix + (uint64_t)(int64_t)((double)(int64_t)(ticks - first_ticks) * rate) : ticks;
}

uint64_t timestamps_now(void)
{
    return timestamps_to_unix(read_cupti_clock());
}
