#ifndef GPUTOP_CLOCK_H
#define GPUTOP_CLOCK_H

#include <stdint.h>
#include <time.h>

#define MS 1000000LL

static inline int64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static inline int64_t steady_time(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

static inline uint64_t unix_time(void)
{
    return (uint64_t)read_clock(CLOCK_REALTIME);
}

#endif
