#define _GNU_SOURCE
#include "cupti.h"

#include <unistd.h>

#include "activity.h"
#include "calls.h"
#include "checks.h"
#include "clock.h"
#include "counting.h"
#include "cupti_abi.h"
#include "drain.h"
#include "library.h"
#include "profiler.h"
#include "rivals.h"
#include "threads.h"
#include "timebase.h"

#define FINALIZE_WAIT (200 * MS)
#define CALLS_WAIT (1000 * MS)
#define DISABLE_TIMEOUT (1200 * MS)
#define MOST_FINALIZES 8u /* with each, CUPTI leaks about half a MiB of GPU memory */

/* Never add CUPTI_ACTIVITY_KIND_GRAPH_TRACE: beside kernels it crashes a job that replays graphs. */
static const uint32_t kinds[] = { ABI_KIND_KERNEL, ABI_KIND_COPY, ABI_KIND_PEER_COPY, ABI_KIND_MEMSET };
static size_t enabled;
static unsigned window_roles;

static bool joined, kept, borrowed;
static bool overdue; /* a window has ended, and tracing could not stop */
static void *subscriber;
static enum link_residue obstacle; /* to finalizing this subscription */
static unsigned finalizes;
static int64_t deadline;
static bool (*hurried)(void);

static enum link_residue first_obstacle(const struct link_header *header, bool attached_by_us)
{
    if (header->residue)
        return header->residue;
    if (header->options & OPTION_FROM_START)
        return RESIDUE_FROM_START;
    if (!attached_by_us)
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

static int follow(unsigned roles)
{
    return borrowed ? ABI_SUCCESS : calls_follow(roles);
}

static enum link_outcome subscribe(struct link_header *header)
{
    /* Before subscribing: the job's calls resume as that returns, and a graph's must be seen. */
    calls_prepare(&subscriber);
    int status = api.cuptiSubscribe(&subscriber, calls_callback, NULL);
    header->borrowed = borrowed = status == ABI_OTHER_SUBSCRIBER && checks_may_borrow(header);
    if (status == ABI_SUCCESS || borrowed)
        return OUTCOME_OK;
    return explain(header, status == ABI_OTHER_SUBSCRIBER ? OUTCOME_PROFILER_BUSY : OUTCOME_CUPTI_ERROR, status,
                   "cuptiSubscribe");
}

static void unsubscribe(bool (*give_up)(void))
{
    if (!borrowed) {
        calls_end(give_up);
        api.cuptiUnsubscribe(subscriber);
    }
}

static enum link_outcome attach(struct link_header *header, bool (*give_up)(void))
{
    unsigned threads = header->residue ? 0 : threads_of_ours();
    /* From 13.2 a subscription adopts the kinds that a tool has enabled, so that is asked first. */
    if (api.cuptiActivityGetEnabledKinds && activity_use() == ACTIVITY_RECORDING)
        return OUTCOME_PROFILER_BUSY;
    enum link_outcome outcome = subscribe(header);
    if (outcome != OUTCOME_OK)
        return outcome;
    kept = header->options & OPTION_KEEP;
    obstacle = header->residue;
    bool watching = follow(standing_roles()) == ABI_SUCCESS;
    /* CUPTI starts threads as it attaches. With none new, it has a past that we did not see. */
    bool attached_by_us = !borrowed && threads && threads_of_ours() > threads;
    if (checks_other_tool_records(attached_by_us)) {
        unsubscribe(give_up);
        return OUTCOME_PROFILER_BUSY;
    }
    obstacle = watching ? first_obstacle(header, attached_by_us) : RESIDUE_ERROR;
    obstacle = borrowed && !header->residue ? RESIDUE_BORROWED : obstacle;
    return OUTCOME_OK;
}

enum link_outcome cupti_join(struct link *link, bool (*give_up)(void))
{
    if (joined) {
        bool busy = activity_was_lost() || (!enabled && checks_other_tool_records(true));
        return busy ? OUTCOME_PROFILER_BUSY : OUTCOME_OK;
    }
    enum link_outcome outcome = library_load(link);
    if (outcome == OUTCOME_OK)
        outcome = checks_before_attach(&link->header, give_up);
    if (outcome != OUTCOME_OK)
        return outcome;
    /* First, so that a profiler which starts from now on waits until we have left. */
    rivals_watch();
    outcome = attach(&link->header, give_up);
    joined = outcome == OUTCOME_OK;
    if (!joined)
        rivals_unwatch();
    return outcome;
}

void cupti_count(struct link *link, bool asking)
{
    if (borrowed)
        return;
    counting_begin(link, asking);
    /* A call that goes unseen may be the one that ends the context in the middle of a reading. */
    int status = calls_follow(standing_roles());
    if (status != ABI_SUCCESS)
        counting_refuse("cuptiEnableCallback", status);
}

/* If this CUPTI waits for running work here, call it only once that was seen to drain. */
static void disable(void)
{
    if (activity_was_lost())
        enabled = 0; /* the kinds are the other tool's now */
    while (enabled)
        api.cuptiActivityDisable(kinds[--enabled]);
    overdue = false;
}

static void stop_calls(void)
{
    records_stop_host();
    window_roles = 0;
    follow(standing_roles());
}

enum link_outcome cupti_open_window(struct link *link, bool calls)
{
    struct link_header *header = &link->header;
    timebase_start();
    if (!records_open(link, api.cuptiActivityGetNextRecord))
        return OUTCOME_NO_MEMORY;

    /* Calls before kernels, so that every kernel has its launch. */
    const char *call = "cuptiEnableCallback";
    window_roles = calls ? CALLS_RECORDED : 0;
    int status = follow(standing_roles() | window_roles);
    if (status == ABI_SUCCESS) {
        call = "cuptiActivityRegisterCallbacks";
        status = activity_take();
    }
    while (status == ABI_SUCCESS && enabled < sizeof kinds / sizeof *kinds) {
        call = "cuptiActivityEnable";
        status = api.cuptiActivityEnable(kinds[enabled]);
        enabled += status == ABI_SUCCESS;
    }
    if (status != ABI_SUCCESS) {
        stop_calls();
        disable();
        cupti_close_window();
        obstacle = obstacle ? obstacle : RESIDUE_ERROR;
        return explain(header, OUTCOME_CUPTI_ERROR, status, call);
    }
    header->window_start = timebase_now();
    return OUTCOME_OK;
}

void cupti_flush(void)
{
    /* Once a graph is seen there is no need to slow its launches by watching for one. */
    follow(standing_roles() | window_roles);
    timebase_refine();
    if (!activity_was_lost())
        api.cuptiActivityFlushAll(0);
    rivals_watch();
}

/* False if running work was seen not to end. Where markers are not known to be safe, the job is
 * checked as before an attach. If that cannot tell, tracing stops, or it might go on for ever. */
static bool wait_for_drain(struct link_header *header, bool (*give_up)(void))
{
    drain_forget();
    if (!overdue && !(header->primary_contexts && drain_may_mark()))
        return drain_check(header, give_up) != OUTCOME_NOT_DRAINED;
    for (int64_t end = steady_time() + DISABLE_TIMEOUT; steady_time() < end; usleep(500))
        if (drain_poll(header))
            return true;
    return false;
}

void cupti_end_window(struct link *link, bool (*give_up)(void))
{
    struct link_header *header = &link->header;
    overdue = checks_disabling_waits(header) && !wait_for_drain(header, give_up);
    /* Read now what has finished: untraced launches of a graph overwrite unread end times. */
    cupti_flush();
    header->window_end = timebase_now();
    stop_calls();
    if (!overdue)
        disable();
}

void cupti_close_window(void)
{
    size_t dropped = 0;
    if (!activity_was_lost()) {
        api.cuptiActivityFlushAll(ABI_FLUSH_FORCED);
        api.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped);
    }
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

/* Ends the tracing that a window had to leave on. False while running work forbids that. */
static bool stop_tracing(struct link_header *header)
{
    obstacle = obstacle ? obstacle : RESIDUE_UNFINISHED;
    header->residue = obstacle;
    if (drain_poll(header))
        disable();
    else if (!hurried())
        return false;
    /* In a hurry, the kinds stay on: for the job's last moments, or for a profiler that wants them. */
    drain_forget();
    enabled = 0;
    overdue = false;
    if (!activity_was_lost())
        api.cuptiActivityFlushAll(ABI_FLUSH_FORCED);
    return true;
}

bool cupti_leave(struct link *link, bool (*hurry)(void))
{
    if (!joined)
        return true;
    hurried = hurry;
    counting_end();
    if (enabled && !stop_tracing(&link->header))
        return false;
    if (activity_was_lost() && !obstacle)
        obstacle = RESIDUE_OTHER_TOOL;
    activity_give_back();
    struct work_seen seen = records_release();
    seen.streams |= link->header.options & OPTION_OWN; /* its last window was seconds ago */
    enum link_residue residue = finalize(seen);
    if (residue) {
        deadline = steady_time() + CALLS_WAIT;
        unsubscribe(too_late_for_calls);
    }
    link->header.residue = residue;
    rivals_unwatch();
    joined = false;
    return true;
}
