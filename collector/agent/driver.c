#define _GNU_SOURCE
#include "driver.h"

#include <dlfcn.h>

struct driver_api driver;

#define FIND(name) (driver.name = (__typeof__(driver.name))dlsym(library, #name))

bool driver_load(void)
{
    if (driver.cuCtxRecordEvent)
        return true;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return library && FIND(cuCtxGetDevice) && FIND(cuCtxPushCurrent_v2) && FIND(cuCtxPopCurrent_v2)
        && FIND(cuDeviceGetName) && FIND(cuStreamIsCapturing) && FIND(cuEventCreate) && FIND(cuEventQuery)
        && FIND(cuEventDestroy_v2) && FIND(cuCtxRecordEvent);
}
