/* A stand-in libcuda. The job sees one GPU, which NVML calls number 1. */
#include "driver.h"

#include <string.h>
#include <time.h>

void (*_Atomic driver_hook)(const struct work *);

uint64_t driver_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

void driver_launch(const struct work *work)
{
    void (*hook)(const struct work *) = driver_hook;
    if (hook)
        hook(work);
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return ordinal == 0 ? 0 : 101;
}

int cuDeviceGetUuid(unsigned char *uuid, int device)
{
    memset(uuid, 0, 16);
    uuid[15] = (unsigned char)(device + 1);
    return 0;
}
