/* Reads the system clocks. All times and timeouts are in nanoseconds unless their name says otherwise. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MS 1000000LL

/* Returns the time on the given clock. */
static inline int64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

/* Returns the monotonic time, for deadlines and durations. */
static inline int64_t monotonic_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

/* Returns the Unix time, for records. */
static inline uint64_t unix_ns(void)
{
    return (uint64_t)read_clock(CLOCK_REALTIME);
}
