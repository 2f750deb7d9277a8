/* Finds or loads the one CUPTI library that the process uses, and resolves its functions. */
#define _GNU_SOURCE
#include "loader.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <linux/memfd.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../coexist/activity_owner.h"
#include "cupti_abi.h"

struct cupti_api cupti;

enum outcome report_failure(struct shm_header *header, enum outcome outcome, int status, const char *detail)
{
    header->cupti_status = (uint32_t)status;
    snprintf(header->detail, sizeof header->detail, "%.255s", detail ? detail : "");
    return outcome;
}

bool loader_is_cupti_path(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return strncmp(name, "libcupti.", 9) == 0 || strncmp(name, "libcupti-", 9) == 0;
}

static int note_last_cupti_path(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    if (loader_is_cupti_path(object->dlpi_name))
        snprintf(path, PATH_MAX, "%s", object->dlpi_name);
    return 0;
}

/* A job in a container, or another user's, cannot open gputop's own copy by its path. */
static void *open_copy_from_ring(struct shared_memory *shm, char *path)
{
    size_t size = shm->header.cupti_bytes;
    void *handle = NULL;
    int fd = (int)syscall(SYS_memfd_create, "gputop-cupti", MFD_CLOEXEC);
    if (fd < 0)
        return NULL;
    if (size <= sizeof shm->ring && ftruncate(fd, (off_t)size) == 0) {
        void *copy = mmap(NULL, size, PROT_WRITE, MAP_SHARED, fd, 0);
        if (copy != MAP_FAILED) {
            memcpy(copy, shm->ring, size);
            munmap(copy, size);
            /* Not /proc/self, which a debugger would read as its own. The loader matches libraries by name, so
             * "././" keeps a later memfd with this number from matching this one. */
            char self[16] = "";
            if (readlink("/proc/self", self, sizeof self - 1) > 0) {
                snprintf(path, PATH_MAX, "/proc/%s/fd/././%d", self, fd);
                handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
            }
        }
    }
    if (!handle)
        close(fd);
    return handle;
}

#define FIND(name)                                                  \
    if (!(next.name = (__typeof__(next.name))dlsym(handle, #name))) \
    return report_failure(header, OUTCOME_OLD_CUPTI, 0, path)

static enum outcome resolve_functions(struct shm_header *header, void *handle, const char *path)
{
    struct cupti_api next = { .library = handle };
    FIND(cuptiGetVersion);
    FIND(cuptiGetTimestamp);
    FIND(cuptiSubscribe);
    FIND(cuptiUnsubscribe);
    FIND(cuptiFinalize);
    FIND(cuptiGetCallbackName);
    FIND(cuptiGetStreamIdEx);
    FIND(cuptiEnableCallback);
    FIND(cuptiActivityRegisterCallbacks);
    FIND(cuptiActivityEnable);
    FIND(cuptiActivityDisable);
    FIND(cuptiActivityFlushAll);
    FIND(cuptiActivityGetAttribute);
    FIND(cuptiActivitySetAttribute);
    FIND(cuptiActivityGetNumDroppedRecords);
    FIND(cuptiActivityGetNextRecord);
    FIND(cuptiActivityPushExternalCorrelationId);
    FIND(cuptiActivityPopExternalCorrelationId);
    FIND(cuptiGetGraphNodeId);
    next.cuptiActivityGetEnabledKinds
        = (__typeof__(next.cuptiActivityGetEnabledKinds))dlsym(handle, "cuptiActivityGetEnabledKinds");

    uint32_t version = 0;
    int status = next.cuptiGetVersion(&version);
    if (status != ABI_SUCCESS)
        return report_failure(header, OUTCOME_CUPTI_ERROR, status, "cuptiGetVersion");
    if (version < ABI_OLDEST_VERSION)
        return report_failure(header, OUTCOME_OLD_CUPTI, 0, path);
    header->cupti_version = version;
    cupti = next;
    activity_reset();
    return OUTCOME_OK;
}

enum outcome loader_load_cupti(struct shared_memory *shm)
{
    /* A second CUPTI beside the job's own would fight it for the driver's hooks,
     * and the job may have loaded its own since the last capture. */
    struct shm_header *header = &shm->header;
    char path[PATH_MAX] = "";
    dl_iterate_phdr(note_last_cupti_path, path);
    if (cupti.library && !path[0])
        return OUTCOME_OK;

    void *handle;
    if (!path[0] && header->cupti_bytes) {
        handle = open_copy_from_ring(shm, path);
    } else {
        if (!path[0])
            memcpy(path, header->cupti_path, sizeof path - 1);
        if (!path[0])
            return report_failure(header, OUTCOME_NO_CUPTI, 0, "");
        handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    if (!handle) {
        const char *cause = dlerror();
        return report_failure(header, OUTCOME_NO_CUPTI, 0, cause ? cause : "gputop's copy from memory");
    }
    if (handle == cupti.library)
        return OUTCOME_OK;
    return header->stay_attached_reason ? OUTCOME_PROFILER_BUSY : resolve_functions(header, handle, path);
}
