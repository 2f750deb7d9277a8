#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <linux/memfd.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "activity.h"
#include "cupti_abi.h"

struct cupti_api api;

enum link_outcome explain(struct link_header *header, enum link_outcome outcome, int status,
                          const char *detail)
{
    header->cupti_status = (uint32_t)status;
    snprintf(header->detail, sizeof header->detail, "%.255s", detail ? detail : "");
    return outcome;
}

bool library_is_cupti(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return strncmp(name, "libcupti.", 9) == 0 || strncmp(name, "libcupti-", 9) == 0;
}

static int note_newest(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    if (library_is_cupti(object->dlpi_name))
        snprintf(path, PATH_MAX, "%s", object->dlpi_name);
    return 0;
}

/* A job in a container, or another user's, cannot open gputop's own copy by its path. */
static void *open_sent_copy(struct link *link, char *path)
{
    size_t size = link->header.cupti_bytes;
    void *found = NULL;
    int fd = (int)syscall(SYS_memfd_create, "gputop-cupti", MFD_CLOEXEC);
    if (fd < 0)
        return NULL;
    if (size <= sizeof link->ring && ftruncate(fd, (off_t)size) == 0) {
        void *copy = mmap(NULL, size, PROT_WRITE, MAP_SHARED, fd, 0);
        if (copy != MAP_FAILED) {
            memcpy(copy, link->ring, size);
            munmap(copy, size);
            /* Not /proc/self, which a debugger would read as its own. The loader knows libraries
             * by name, so the odd spelling keeps this one from answering for a later memfd. */
            char self[16] = "";
            if (readlink("/proc/self", self, sizeof self - 1) > 0) {
                snprintf(path, PATH_MAX, "/proc/%s/fd/././%d", self, fd);
                found = dlopen(path, RTLD_NOW | RTLD_LOCAL);
            }
        }
    }
    if (!found)
        close(fd);
    return found;
}

#define FIND(name)                                                   \
    if (!(next.name = (__typeof__(next.name))dlsym(found, #name))) \
    return explain(header, OUTCOME_OLD_CUPTI, 0, path)

static enum link_outcome adopt(struct link_header *header, void *found, const char *path)
{
    struct cupti_api next = { .library = found };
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
    FIND(cuptiActivityGetNumDroppedRecords);
    FIND(cuptiActivityGetNextRecord);
    next.cuptiActivityGetEnabledKinds
        = (__typeof__(next.cuptiActivityGetEnabledKinds))dlsym(found, "cuptiActivityGetEnabledKinds");

    uint32_t version = 0;
    int status = next.cuptiGetVersion(&version);
    if (status != ABI_SUCCESS)
        return explain(header, OUTCOME_CUPTI_ERROR, status, "cuptiGetVersion");
    if (version < ABI_OLDEST_VERSION)
        return explain(header, OUTCOME_OLD_CUPTI, 0, path);
    header->cupti_version = version;
    api = next;
    activity_forget();
    return OUTCOME_OK;
}

enum link_outcome library_load(struct link *link)
{
    /* A second CUPTI beside the job's own would fight it for the driver's hooks,
     * and the job may have loaded its own since the last capture. */
    struct link_header *header = &link->header;
    char path[PATH_MAX] = "";
    dl_iterate_phdr(note_newest, path);
    if (api.library && !path[0])
        return OUTCOME_OK;

    void *found;
    if (!path[0] && header->cupti_bytes) {
        found = open_sent_copy(link, path);
    } else {
        if (!path[0])
            memcpy(path, header->cupti_path, sizeof path - 1);
        if (!path[0])
            return explain(header, OUTCOME_NO_CUPTI, 0, "");
        found = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    if (!found) {
        const char *cause = dlerror();
        return explain(header, OUTCOME_NO_CUPTI, 0, cause ? cause : "gputop's copy from memory");
    }
    if (found == api.library)
        return OUTCOME_OK;
    return header->residue ? OUTCOME_PROFILER_BUSY : adopt(header, found, path);
}
