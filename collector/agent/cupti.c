#define _GNU_SOURCE
#include "cupti.h"

#include <dlfcn.h>

#include "calls.h"
#include "clock.h"
#include "counting.h"
#include "cupti_abi.h"
#include "library.h"
#include "profiler.h"
#include "rivals.h"
#include "tables.h"
#include "threads.h"

#define FINALIZE_WAIT (200 * MS)
#define CALLS_WAIT (1000 * MS)
#define MOST_FINALIZES 8u /* with each, CUPTI leaks about half a MiB of GPU memory */

/* Never add CUPTI_ACTIVITY_KIND_GRAPH_TRACE: beside kernels it crashes a job that replays graphs. */
static const uint32_t kinds[] = { ABI_KIND_KERNEL, ABI_KIND_COPY, ABI_KIND_PEER_COPY, ABI_KIND_MEMSET };
static size_t enabled;
static unsigned window_roles;

static bool joined, kept;
static void *subscriber;
static enum link_residue obstacle; /* to finalizing this subscription */
static unsigned finalizes;
static int64_t deadline;
static bool (*hurried)(void);

/* Records number GPUs as the job sees them; UUIDs tie those numbers to NVML's. */
void cupti_list_devices(struct link_header *header)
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

static enum link_residue first_obstacle(const struct link_header *header, unsigned threads_before)
{
    if (header->residue)
        return header->residue;
    if (header->options & OPTION_FROM_START)
        return RESIDUE_FROM_START;
    /* CUPTI starts threads as it attaches. With none new, it has a past that we did not see. */
    if (!threads_before || threads_of_ours() <= threads_before)
        return RESIDUE_OTHER_TOOL;
    if (header->cupti_version < ABI_OLDEST_TO_FINALIZE)
        return RESIDUE_OLD_CUPTI;
    return finalizes < MOST_FINALIZES ? RESIDUE_NONE : RESIDUE_LIMIT;
}

static unsigned standing_roles(void)
{
    if (counting_is_on())
        return CALLS_COUNTED | CALLS_GRAPH;
    /* Counting may follow, and must know of a graph whose capture began meanwhile. */
    unsigned edges = kept ? CALLS_GRAPH_BEGIN | CALLS_GRAPH_END : 0;
    return edges | (obstacle || calls_saw_graph() ? 0 : CALLS_GRAPH);
}

enum link_outcome cupti_join(struct link *link)
{
    if (joined)
        return OUTCOME_OK;
    struct link_header *header = &link->header;
    unsigned threads = header->residue ? 0 : threads_of_ours();
    enum link_outcome outcome = library_load(link);
    if (outcome != OUTCOME_OK)
        return outcome;

    if (rivals_hold_activities())
        return OUTCOME_PROFILER_BUSY;

    /* Before subscribing: the job's calls resume as that returns, and a graph's must be seen. */
    calls_prepare(&subscriber);
    tables_guard((const void *)api.cuptiSubscribe);
    /* The subscription is the lock. Touching activities without it empties the
     * other profiler's trace and aborts the job at exit. */
    rivals_watch();
    int status = api.cuptiSubscribe(&subscriber, calls_callback, NULL);
    if (status != ABI_SUCCESS) {
        rivals_unwatch();
        outcome = status == ABI_OTHER_SUBSCRIBER ? OUTCOME_PROFILER_BUSY : OUTCOME_CUPTI_ERROR;
        return explain(header, outcome, status, "cuptiSubscribe");
    }
    joined = true, kept = header->options & OPTION_KEEP;
    obstacle = header->residue;
    bool watching = calls_follow(standing_roles()) == ABI_SUCCESS;
    obstacle = watching ? first_obstacle(header, threads) : RESIDUE_ERROR;
    return OUTCOME_OK;
}

void cupti_count(struct link *link, bool asking)
{
    counting_begin(link, asking);
    /* A call that goes unseen may be the one that ends the context in the middle of a reading. */
    int status = calls_follow(standing_roles());
    if (status != ABI_SUCCESS)
        counting_refuse("cuptiEnableCallback", status);
}

static uint64_t timestamp(void)
{
    uint64_t ns = 0;
    api.cuptiGetTimestamp(&ns);
    return ns;
}

static void disable(void)
{
    records_stop_host();
    while (enabled)
        api.cuptiActivityDisable(kinds[--enabled]);
    calls_follow(standing_roles());
}

enum link_outcome cupti_open_window(struct link *link, bool calls)
{
    struct link_header *header = &link->header;
    if (!records_open(link, api.cuptiActivityGetNextRecord))
        return OUTCOME_NO_MEMORY;

    /* Calls before kernels, so that every kernel has its launch. */
    const char *call = "cuptiEnableCallback";
    window_roles = calls ? CALLS_RECORDED : 0;
    int status = calls_follow(standing_roles() | window_roles);
    if (status == ABI_SUCCESS) {
        call = "cuptiActivityRegisterCallbacks";
        status = api.cuptiActivityRegisterCallbacks(records_lend_buffer, records_take_buffer);
    }
    while (status == ABI_SUCCESS && enabled < sizeof kinds / sizeof *kinds) {
        call = "cuptiActivityEnable";
        status = api.cuptiActivityEnable(kinds[enabled]);
        enabled += status == ABI_SUCCESS;
    }
    if (status != ABI_SUCCESS) {
        disable();
        cupti_close_window();
        obstacle = obstacle ? obstacle : RESIDUE_ERROR;
        return explain(header, OUTCOME_CUPTI_ERROR, status, call);
    }
    header->window_start = timestamp();
    header->clock_offset = (int64_t)(unix_time() - header->window_start);
    return OUTCOME_OK;
}

void cupti_flush(void)
{
    /* Once a graph is seen there is no need to slow its launches by watching for one. */
    calls_follow(standing_roles() | (enabled ? window_roles : 0));
    api.cuptiActivityFlushAll(0);
    rivals_watch();
}

void cupti_end_window(struct link *link)
{
    /* Read now what has finished: untraced launches of a graph overwrite unread end times. */
    cupti_flush();
    link->header.window_end = timestamp();
    disable();
}

void cupti_close_window(void)
{
    size_t dropped = 0;
    api.cuptiActivityFlushAll(ABI_FLUSH_FORCED);
    api.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped);
    records_close(dropped);
}

static bool too_late(void)
{
    return hurried() || steady_time() > deadline;
}

/* A profiler that is waiting for us is the one that needs its correlation ids sound. */
static bool too_late_for_calls(void)
{
    return (hurried() && !rivals_waiting()) || steady_time() > deadline;
}

/* After a late attach, cuptiFinalize kills a job that has launched CUDA graphs. It also waits for
 * every running kernel, and one of those may be waiting for the job. So it runs only as the job
 * returns from a wait of its own that covered all its kernels. */
static enum link_residue finalize(struct work_seen seen)
{
    if (obstacle)
        return obstacle;
    if (profiler_was_used())
        return RESIDUE_COUNTERS;
    if (seen.graphs || calls_saw_graph())
        return RESIDUE_GRAPHS;
    if (rivals_waiting())
        return RESIDUE_OTHER_TOOL;
    if (seen.unfinished || !seen.kernels)
        return seen.unfinished ? RESIDUE_UNFINISHED : RESIDUE_IDLE;
    if (seen.contexts)
        return RESIDUE_CONTEXTS;
    deadline = steady_time() + FINALIZE_WAIT;
    unsigned waits = CALLS_DEVICE_WAIT | (seen.streams ? 0 : CALLS_STREAM_WAIT);
    if (hurried() || !calls_finalize(waits, seen.stream, too_late))
        return calls_saw_graph() ? RESIDUE_GRAPHS : calls_saw_crowd() ? RESIDUE_THREADS : RESIDUE_NO_MOMENT;
    finalizes++;
    return RESIDUE_NONE;
}

void cupti_leave(struct link *link, bool (*hurry)(void))
{
    if (!joined)
        return;
    hurried = hurry;
    counting_end();
    struct work_seen seen = records_release();
    seen.streams |= link->header.options & OPTION_OWN; /* its last window was seconds ago */
    enum link_residue residue = finalize(seen);
    if (residue) {
        deadline = steady_time() + CALLS_WAIT;
        calls_end(too_late_for_calls);
        api.cuptiUnsubscribe(subscriber);
    }
    link->header.residue = residue;
    rivals_unwatch();
    joined = false;
}
