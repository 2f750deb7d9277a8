/* Resolves functions in the CUDA driver that the job has loaded, and lists the job's GPUs. */
#define _GNU_SOURCE
#include "cuda_driver.h"

#include <dlfcn.h>

struct driver_api driver;
static void *library;

#define FIND(name) (driver.name = (__typeof__(driver.name))dlsym(library, #name))

bool driver_load(void)
{
    static bool loaded;
    if (loaded || !(library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)))
        return loaded;
    FIND(cuCtxRecordEvent);
    FIND(cuGraphKernelNodeGetParams_v2);
    loaded = FIND(cuDeviceGet) && FIND(cuDeviceGetName) && FIND(cuDeviceGetUuid_v2)
        && FIND(cuDevicePrimaryCtxGetState) && FIND(cuDevicePrimaryCtxRetain)
        && FIND(cuDevicePrimaryCtxRelease_v2) && FIND(cuCtxGetDevice) && FIND(cuCtxPushCurrent_v2)
        && FIND(cuCtxPopCurrent_v2) && FIND(cuCtxSynchronize) && FIND(cuThreadExchangeStreamCaptureMode)
        && FIND(cuStreamIsCapturing) && FIND(cuEventCreate) && FIND(cuEventQuery) && FIND(cuEventDestroy_v2)
        && FIND(cuGraphCreate) && FIND(cuGraphDebugDotPrint) && FIND(cuGraphDestroy)
        && FIND(cuStreamGetCaptureInfo_v2) && FIND(cuGraphGetNodes) && FIND(cuGraphNodeGetType)
        && FIND(cuGraphKernelNodeGetParams);
    return loaded;
}

bool driver_lacks(const char *name)
{
    return driver_load() && !dlsym(library, name);
}

void driver_list_devices(struct shm_header *header)
{
    uint32_t count = 0;
    uint64_t in_use = 0;
    int device;
    while (driver_load() && count < SHM_MAX_DEVICES && driver.cuDeviceGet(&device, (int)count) == 0
           && driver.cuDeviceGetUuid_v2(header->device_uuids[count], device) == 0) {
        unsigned flags;
        int active = 0;
        driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
        in_use |= (uint64_t)(active != 0) << count++;
    }
    header->device_count = count;
    header->primary_contexts = in_use;
}
