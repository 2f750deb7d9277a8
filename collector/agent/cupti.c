#define _GNU_SOURCE
#include "cupti.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "cupti_abi.h"
#include "records.h"

typedef void (*api_callback_fn)(void *user, uint32_t domain, uint32_t id, const void *data);

static struct {
    int (*cuptiGetVersion)(uint32_t *);
    int (*cuptiGetTimestamp)(uint64_t *);
    int (*cuptiSubscribe)(void **, api_callback_fn, void *);
    int (*cuptiUnsubscribe)(void *);
    int (*cuptiActivityRegisterCallbacks)(__typeof__(records_lend_buffer) *,
                                          __typeof__(records_take_buffer) *);
    int (*cuptiActivityEnable)(uint32_t);
    int (*cuptiActivityDisable)(uint32_t);
    int (*cuptiActivityFlushAll)(uint32_t);
    int (*cuptiActivityGetNumDroppedRecords)(void *, uint32_t, size_t *);
    next_record_fn cuptiActivityGetNextRecord;
} api;

static void *library;
static void *subscriber;

/* Never add CUPTI_ACTIVITY_KIND_GRAPH_TRACE: beside kernels it crashes a job that replays graphs. */
static const uint32_t kinds[] = { ABI_KIND_KERNEL, ABI_KIND_COPY, ABI_KIND_PEER_COPY, ABI_KIND_MEMSET };
static size_t enabled;

static enum link_outcome explain(struct link_header *header, enum link_outcome outcome, int status,
                                 const char *detail)
{
    header->cupti_status = (uint32_t)status;
    snprintf(header->detail, sizeof header->detail, "%.255s", detail ? detail : "");
    return outcome;
}

static int note_cupti(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    const char *slash = strrchr(object->dlpi_name, '/');
    const char *name = slash ? slash + 1 : object->dlpi_name;
    if (strncmp(name, "libcupti.", 9) != 0 && strncmp(name, "libcupti-", 9) != 0)
        return 0;
    snprintf(path, PATH_MAX, "%s", object->dlpi_name);
    return 1;
}

#define FIND(name)                                           \
    if (!(api.name = (__typeof__(api.name))dlsym(found, #name))) \
    return explain(header, OUTCOME_OLD_CUPTI, 0, path)

static enum link_outcome load(struct link_header *header)
{
    /* A second CUPTI beside the job's own would fight it for the driver's hooks. */
    char path[PATH_MAX] = "";
    if (!dl_iterate_phdr(note_cupti, path))
        memcpy(path, header->cupti_path, sizeof path - 1);
    if (!path[0])
        return explain(header, OUTCOME_NO_CUPTI, 0, "");
    void *found = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!found)
        return explain(header, OUTCOME_NO_CUPTI, 0, dlerror());

    FIND(cuptiGetVersion);
    FIND(cuptiGetTimestamp);
    FIND(cuptiSubscribe);
    FIND(cuptiUnsubscribe);
    FIND(cuptiActivityRegisterCallbacks);
    FIND(cuptiActivityEnable);
    FIND(cuptiActivityDisable);
    FIND(cuptiActivityFlushAll);
    FIND(cuptiActivityGetNumDroppedRecords);
    FIND(cuptiActivityGetNextRecord);

    int status = api.cuptiGetVersion(&header->cupti_version);
    if (status != ABI_SUCCESS)
        return explain(header, OUTCOME_CUPTI_ERROR, status, "cuptiGetVersion");
    if (header->cupti_version < ABI_OLDEST_VERSION)
        return explain(header, OUTCOME_OLD_CUPTI, 0, path);
    library = found;
    return OUTCOME_OK;
}

/* Records number GPUs as the job sees them; UUIDs tie those numbers to NVML's. */
static void list_devices(struct link_header *header)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        return;
    int (*get_device)(int *, int) = (int (*)(int *, int))dlsym(driver, "cuDeviceGet");
    int (*get_uuid)(void *, int) = (int (*)(void *, int))dlsym(driver, "cuDeviceGetUuid");
    uint32_t count = 0;
    int device;
    while (get_device && get_uuid && count < LINK_DEVICES && get_device(&device, (int)count) == 0
           && get_uuid(header->device_uuids[count], device) == 0)
        count++;
    header->device_count = count;
    dlclose(driver);
}

static void ignore(void *user, uint32_t domain, uint32_t id, const void *data)
{
    (void)user, (void)domain, (void)id, (void)data;
}

static uint64_t timestamp(void)
{
    uint64_t ns = 0;
    api.cuptiGetTimestamp(&ns);
    return ns;
}

static void disable(void)
{
    while (enabled)
        api.cuptiActivityDisable(kinds[--enabled]);
}

enum link_outcome cupti_start(struct link *link)
{
    struct link_header *header = &link->header;
    enum link_outcome outcome = library ? OUTCOME_OK : load(header);
    if (outcome != OUTCOME_OK)
        return outcome;
    list_devices(header);

    /* The subscription is the lock. Touching activities without it empties the
     * other profiler's trace and aborts the job at exit. */
    int status = api.cuptiSubscribe(&subscriber, ignore, NULL);
    if (status != ABI_SUCCESS) {
        outcome = status == ABI_OTHER_SUBSCRIBER ? OUTCOME_PROFILER_BUSY : OUTCOME_CUPTI_ERROR;
        return explain(header, outcome, status, "cuptiSubscribe");
    }
    if (!records_open(link, api.cuptiActivityGetNextRecord)) {
        api.cuptiUnsubscribe(subscriber);
        return OUTCOME_NO_MEMORY;
    }

    const char *call = "cuptiActivityRegisterCallbacks";
    status = api.cuptiActivityRegisterCallbacks(records_lend_buffer, records_take_buffer);
    while (status == ABI_SUCCESS && enabled < sizeof kinds / sizeof *kinds) {
        call = "cuptiActivityEnable";
        status = api.cuptiActivityEnable(kinds[enabled]);
        enabled += status == ABI_SUCCESS;
    }
    if (status != ABI_SUCCESS) {
        disable();
        cupti_leave();
        return explain(header, OUTCOME_CUPTI_ERROR, status, call);
    }

    struct timespec real;
    header->window_start = timestamp();
    clock_gettime(CLOCK_REALTIME, &real);
    header->clock_offset = real.tv_sec * 1000000000 + real.tv_nsec - (int64_t)header->window_start;
    return OUTCOME_OK;
}

void cupti_flush(void)
{
    api.cuptiActivityFlushAll(0);
}

void cupti_end_window(struct link *link)
{
    /* Read now what has finished: untraced launches of a graph overwrite unread end times. */
    cupti_flush();
    link->header.window_end = timestamp();
    disable();
}

/* No cuptiFinalize: after a late attach it kills a job that launches CUDA graphs. */
void cupti_leave(void)
{
    size_t dropped = 0;
    api.cuptiActivityFlushAll(ABI_FLUSH_FORCED);
    api.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped);
    records_close(dropped);
    api.cuptiUnsubscribe(subscriber);
}
