/* Subscribes to CUPTI, opens and closes recording windows, and decides whether CUPTI can be detached. */
#define _GNU_SOURCE
#include "session.h"

#include <unistd.h>

#include "../coexist/activity_owner.h"
#include "../coexist/other_profilers.h"
#include "../core/agent.h"
#include "../core/clock.h"
#include "../core/thread_names.h"
#include "../counters/launch_gate.h"
#include "../counters/range_profiler.h"
#include "../graphs/capture_calls.h"
#include "../record/buffers.h"
#include "../record/ring.h"
#include "../record/timestamps.h"
#include "../safety/attach_checks.h"
#include "../safety/buffer_pool.h"
#include "../safety/detach_forecast.h"
#include "../safety/drain.h"
#include "../safety/first_graph.h"
#include "../stacks/sites.h"
#include "../torch/hook.h"
#include "../torch/iterations.h"
#include "callbacks.h"
#include "cupti_abi.h"
#include "loader.h"

#define FINALIZE_TIMEOUT (200 * MS)
#define PATIENT_FINALIZE_TIMEOUT (30000 * MS)
#define CALLS_RETURN_TIMEOUT (1000 * MS)
#define CALLS_RETURN_BRIEF_TIMEOUT (50 * MS)
#define DISABLE_TIMEOUT (1200 * MS)
#define PATIENT_DISABLE_TIMEOUT (5000 * MS)
#define MAX_CALL_WAIT (60000 * MS) /* after this, a call is taken to have returned unseen */
#define MAX_FINALIZES 8u /* with each, CUPTI leaks about half a MiB of GPU memory */

/* Never add CUPTI_ACTIVITY_KIND_GRAPH_TRACE: beside kernels it crashes a job that replays graphs. */
static const uint32_t kinds[] = { ABI_KIND_KERNEL, ABI_KIND_COPY, ABI_KIND_PEER_COPY, ABI_KIND_MEMSET,
                                  ABI_KIND_EXTERNAL_ID, ABI_KIND_RUNTIME_CALL, ABI_KIND_DRIVER_CALL };
#define WORK_KINDS 4u /* the rest link work to operators where there is no subscription */
static size_t enabled_kinds;
static unsigned window_roles;

static bool subscribed, keep_subscribed, borrowed, has_stacks, must_detach;
static bool is_old_cupti; /* as tracing stops, it waits for running work, and can kill a job that has graphs */
static bool traces_for_good; /* the job's first graph could not be held back until such a CUPTI had stopped */
static bool disable_pending; /* a window has ended, but tracing could not be stopped */
static void *subscriber;
static enum stay_attached_reason finalize_blocker; /* why this subscription cannot be finalized */
static unsigned finalize_count;
static int64_t deadline, leaving_since;
static bool (*urgency_check)(void), (*drain_abort_check)(void);

static enum stay_attached_reason find_finalize_blocker(const struct shm_header *header, bool attached_by_us)
{
    if (header->stay_attached_reason)
        return header->stay_attached_reason;
    if (header->options & OPTION_FROM_START)
        return STAY_FROM_START;
    if (!attached_by_us)
        return STAY_OTHER_TOOL;
    if (header->cupti_version < ABI_OLDEST_TO_FINALIZE)
        return STAY_OLD_CUPTI;
    return finalize_count < MAX_FINALIZES ? STAY_NONE : STAY_FINALIZE_LIMIT;
}

static unsigned base_roles(void)
{
    if (gate_is_enabled())
        return ROLE_GATED | ROLE_GRAPH;
    /* Counters may be read later, and the gate must know of a graph capture that began meanwhile. */
    unsigned graph_capture = keep_subscribed ? ROLE_GRAPH_BEGIN | ROLE_GRAPH_END : 0;
    return graph_capture | (finalize_blocker || callbacks_saw_graph() ? 0 : ROLE_GRAPH);
}

static int set_roles(unsigned roles)
{
    return borrowed ? ABI_SUCCESS : callbacks_set_roles(roles);
}

static enum outcome subscribe(struct shm_header *header)
{
    /* Before subscribing: the job's calls resume as that returns, and graph calls must not be missed. */
    callbacks_prepare(&subscriber);
    int status = cupti.cuptiSubscribe(&subscriber, callbacks_dispatch, NULL);
    /* A loan has no callbacks, so an old CUPTI needs another way to hold back the job's first graph. */
    header->borrowed = borrowed = status == ABI_OTHER_SUBSCRIBER && checks_may_borrow(header)
        && (!is_old_cupti || capture_calls_divert_begin());
    if (status == ABI_SUCCESS || borrowed)
        return OUTCOME_OK;
    return report_failure(header, status == ABI_OTHER_SUBSCRIBER ? OUTCOME_PROFILER_BUSY : OUTCOME_CUPTI_ERROR, status,
                          "cuptiSubscribe");
}

/* Returns false, still subscribed, if a thread is still inside one of the calls that were followed. */
static bool unsubscribe(bool (*should_force)(void), int64_t timeout_ns)
{
    if (borrowed)
        return true;
    if (!callbacks_disable_all(should_force, timeout_ns))
        return false;
    cupti.cuptiUnsubscribe(subscriber);
    return true;
}

static enum outcome attach(struct shm_header *header, bool (*should_abort)(void))
{
    unsigned threads = header->stay_attached_reason ? 0 : count_agent_threads();
    /* From 13.2 a subscription adopts the kinds that another tool has enabled, so check for those first. */
    if (cupti.cuptiActivityGetEnabledKinds && activity_probe_use() == ACTIVITY_RECORDING)
        return OUTCOME_PROFILER_BUSY;
    is_old_cupti = checks_disabling_waits(header);
    enum outcome outcome = subscribe(header);
    if (outcome != OUTCOME_OK)
        return outcome;
    keep_subscribed = header->options & OPTION_KEEP_SUBSCRIBED;
    finalize_blocker = header->stay_attached_reason;
    bool watching = set_roles(base_roles()) == ABI_SUCCESS;
    /* CUPTI starts threads as it attaches. If there are no new ones, something else attached it before. */
    bool attached_by_us = !borrowed && threads && count_agent_threads() > threads;
    if (checks_other_tool_records(attached_by_us)) {
        unsubscribe(should_abort, INT64_MAX);
        return OUTCOME_PROFILER_BUSY;
    }
    finalize_blocker = watching ? find_finalize_blocker(header, attached_by_us) : STAY_ERROR;
    finalize_blocker = borrowed && !header->stay_attached_reason ? STAY_BORROWED : finalize_blocker;
    return OUTCOME_OK;
}

/* Refuses a job in which CUPTI could stay. One that has it for good has nothing more to lose, unless it is old. */
static enum outcome check_can_detach(struct shm_header *header, bool (*should_abort)(void))
{
    const char *obstacle = header->cupti_version < ABI_OLDEST_TO_FINALIZE ? "its CUDA is older than 12.9"
        : header->pool_is_stuck ? "its CUPTI leaks memory with every capture"
        : header->stay_attached_reason && count_agent_threads() > 1 ? NULL
        : header->stay_attached_reason ? "another profiler has used it too"
        : finalize_count >= MAX_FINALIZES ? "CUPTI has been detached from it too often"
        : forecast_find_obstacle(header, should_abort);
    return obstacle ? report_failure(header, OUTCOME_WOULD_STAY, 0, obstacle) : OUTCOME_OK;
}

enum outcome session_subscribe(struct shared_memory *shm, bool (*should_abort)(void))
{
    leaving_since = 0;
    if (pool_leak_is_at_limit(&shm->header))
        return OUTCOME_LEAK_LIMIT;
    if (subscribed) {
        enum outcome graphs = checks_old_cupti_graphs(&shm->header);
        if (graphs != OUTCOME_OK)
            return graphs;
        bool busy = activity_was_taken_over() || (!enabled_kinds && checks_other_tool_records(true));
        return busy ? OUTCOME_PROFILER_BUSY : OUTCOME_OK;
    }
    enum outcome outcome = loader_load_cupti(shm);
    must_detach = shm->header.options & OPTION_MUST_DETACH;
    if (outcome == OUTCOME_OK && must_detach)
        outcome = check_can_detach(&shm->header, should_abort);
    if (outcome == OUTCOME_OK)
        outcome = checks_before_attach(&shm->header, should_abort);
    if (outcome != OUTCOME_OK)
        return outcome;
    /* First, so that a profiler which starts from now on waits until we have left. */
    other_profilers_hook();
    outcome = attach(&shm->header, should_abort);
    subscribed = outcome == OUTCOME_OK;
    if (!subscribed)
        other_profilers_unhook();
    return outcome;
}

void session_start_counters(struct shared_memory *shm, bool wait_for_requests)
{
    if (borrowed)
        return;
    gate_enable(shm, wait_for_requests);
    /* A missed call could be the one that destroys the context in the middle of a measurement. */
    int status = callbacks_set_roles(base_roles());
    if (status != ABI_SUCCESS)
        gate_halt_with_error("cuptiEnableCallback", status);
}

/* If the graphs could not be counted, that is only for now. */
static bool graphs_forbid_stopping(struct shm_header *header)
{
    enum outcome outcome = traces_for_good ? OUTCOME_GRAPHS_OLD_CUPTI : checks_old_cupti_graphs(header);
    traces_for_good = outcome == OUTCOME_GRAPHS_OLD_CUPTI;
    return outcome != OUTCOME_OK;
}

/* Disables the activity kinds, or returns false if that could harm the job. With an old CUPTI, call it only
 * once running work has drained. Graphs are counted at this last moment, as draining takes time. */
static bool disable_kinds(struct shm_header *header)
{
    if (activity_was_taken_over())
        enabled_kinds = 0; /* the kinds are the other tool's now */
    disable_pending = enabled_kinds && graphs_forbid_stopping(header);
    while (enabled_kinds && !disable_pending)
        cupti.cuptiActivityDisable(kinds[--enabled_kinds]);
    return !disable_pending;
}

static void stop_recording_calls(void)
{
    hook_remove();
    ring_stop_host_records();
    window_roles &= ROLE_GRAPH;
    set_roles(base_roles() | window_roles);
}

/* Ends all that a window does on the job's threads, once tracing has stopped or is known not to. */
static void release_job(void)
{
    first_graph_watch(false);
    window_roles = 0;
    stop_recording_calls();
}

void session_hook_pytorch(struct shared_memory *shm)
{
    if (has_stacks && ring_wants_host_records() && agent_is_this_thread())
        hook_install(&shm->header, borrowed ? HOOK_TAGS : HOOK_LAUNCHES);
}

enum outcome session_open_window(struct shared_memory *shm, bool record_calls)
{
    struct shm_header *header = &shm->header;
    timestamps_calibrate();
    if (!recorder_open(shm, cupti.cuptiActivityGetNextRecord))
        return OUTCOME_NO_MEMORY;
    iterations_open(header);
    has_stacks = sites_open(header);
    sites_prefault();
    ring_open(shm);
    session_hook_pytorch(shm);

    /* Calls before kernels, so that every kernel has its launch. */
    const char *call = "cuptiEnableCallback";
    window_roles = (record_calls ? ROLE_RECORDED : 0) | (has_stacks ? ROLE_LAUNCH | ROLE_RESOURCE : 0)
        | (is_old_cupti ? ROLE_GRAPH : 0);
    first_graph_watch(is_old_cupti);
    int status = set_roles(base_roles() | window_roles);
    if (status == ABI_SUCCESS) {
        call = "cuptiActivityRegisterCallbacks";
        status = activity_take_callbacks();
    }
    size_t kind_count = borrowed && header->training_signs & SIGN_HOOKED ? sizeof kinds / sizeof *kinds : WORK_KINDS;
    enum outcome graphs = checks_old_cupti_graphs(header); /* the job may have made one as CUPTI attached */
    while (graphs == OUTCOME_OK && status == ABI_SUCCESS && enabled_kinds < kind_count) {
        call = "cuptiActivityEnable";
        status = cupti.cuptiActivityEnable(kinds[enabled_kinds]);
        enabled_kinds += status == ABI_SUCCESS;
    }
    if (graphs != OUTCOME_OK || status != ABI_SUCCESS) {
        disable_kinds(header);
        release_job();
        session_close_window(header);
        finalize_blocker = finalize_blocker ? finalize_blocker
            : graphs == OUTCOME_GRAPHS_OLD_CUPTI ? STAY_GRAPHS : STAY_ERROR;
        return graphs != OUTCOME_OK ? graphs : report_failure(header, OUTCOME_CUPTI_ERROR, status, call);
    }
    header->window_start = timestamps_now();
    return OUTCOME_OK;
}

void session_flush(void)
{
    /* Once a graph is seen there is no need to slow its launches by watching for one. */
    set_roles(base_roles() | window_roles);
    timestamps_refine();
    if (!activity_was_taken_over())
        cupti.cuptiActivityFlushAll(0);
    other_profilers_hook();
}

static bool should_abort_drain_check(void)
{
    return drain_abort_check() || buffers_have_backlog();
}

/* Returns false if running work was seen not to end, or has caused a backlog. Where markers cannot be placed, the
 * job is checked as before an attach. If that cannot tell, this returns true, or tracing might never stop. */
static bool wait_for_drain(struct shm_header *header, bool (*should_abort)(void))
{
    drain_cancel_poll();
    drain_abort_check = should_abort;
    if (!disable_pending && !header->primary_contexts)
        return drain_check(header, should_abort_drain_check) != OUTCOME_NOT_DRAINED && !buffers_have_backlog();
    for (int64_t began = monotonic_ns(); !drain_poll(header); usleep(500)) {
        bool is_patient = pool_is_at_risk(header) && !should_abort();
        if (buffers_have_backlog() || monotonic_ns() - began > (is_patient ? PATIENT_DISABLE_TIMEOUT : DISABLE_TIMEOUT))
            return false;
    }
    return true;
}

void session_end_window(struct shared_memory *shm, bool (*should_abort)(void))
{
    struct shm_header *header = &shm->header;
    disable_pending = is_old_cupti && (graphs_forbid_stopping(header) || !wait_for_drain(header, should_abort));
    /* Read now what has finished: untraced launches of a graph overwrite unread end times. */
    session_flush();
    header->window_end = timestamps_now();
    /* Work that follows the last iteration is known only by its tag, so there the tags outlast the tracing. */
    if (!iterations_are_over())
        stop_recording_calls();
    if (!disable_pending)
        disable_kinds(header);
    release_job();
}

bool session_is_tracing(void)
{
    return disable_pending;
}

void session_close_window(struct shm_header *header)
{
    size_t dropped = 0;
    /* Where tracing can never stop, give up the last records rather than begin a leak. But a backlog must end. */
    bool is_forced = !(traces_for_good && pool_is_at_risk(header)) || buffers_have_backlog();
    if (!activity_was_taken_over()) {
        if (is_forced)
            pool_force_flush(header);
        cupti.cuptiActivityGetNumDroppedRecords(NULL, 0, &dropped);
    }
    sites_close();
    recorder_close(dropped);
    header->unfinished += !is_forced && buffers_are_pending();
}

void session_limit_memory(struct shm_header *header)
{
    if (!disable_pending || activity_was_taken_over())
        return;
    if (buffers_have_backlog())
        pool_force_flush(header);
    pool_count_leak(header);
    /* Tiny buffers are not known to be safe for graph launches. */
    if (pool_leak_is_at_limit(header) && !graphs_forbid_stopping(header))
        pool_cap();
    else
        pool_uncap();
}

static bool should_abort_finalize(void)
{
    return urgency_check() || monotonic_ns() > deadline;
}

/* A waiting profiler is given time: it is the one that needs valid correlation ids. */
static bool should_force_unsubscribe(void)
{
    return monotonic_ns() - leaving_since > MAX_CALL_WAIT
        || (urgency_check() && (!other_profilers_waiting() || monotonic_ns() > deadline));
}

/* Finalizes CUPTI, or returns why not. After a late attach, cuptiFinalize kills a job that has launched CUDA
 * graphs. It also waits for every running kernel, and one of those may be waiting for the job. So it runs only as
 * the job returns from a synchronisation of its own that covered all its kernels. A capture that must detach takes
 * any synchronisation after which a marker shows that they have ended. */
static enum stay_attached_reason try_finalize(struct shm_header *header, struct work_seen seen)
{
    if (finalize_blocker)
        return finalize_blocker;
    if (profiler_was_used())
        return STAY_COUNTERS;
    if (seen.graphs || callbacks_saw_graph())
        return STAY_GRAPHS;
    if (other_profilers_waiting())
        return STAY_OTHER_TOOL;
    if (seen.unfinished || !(seen.kernels || must_detach))
        return seen.unfinished ? STAY_UNFINISHED : STAY_IDLE;
    if (seen.multiple_contexts)
        return STAY_MULTIPLE_CONTEXTS;
    deadline = monotonic_ns() + (must_detach ? PATIENT_FINALIZE_TIMEOUT : FINALIZE_TIMEOUT);
    unsigned sync_roles = ROLE_DEVICE_SYNC | (seen.multiple_streams ? 0 : ROLE_STREAM_SYNC);
    if (urgency_check()
        || !(must_detach ? callbacks_finalize_when_drained(header, should_abort_finalize)
                         : callbacks_finalize_at_sync(sync_roles, seen.stream, should_abort_finalize)))
        return callbacks_saw_graph() ? STAY_GRAPHS
            : callbacks_saw_concurrent_calls() ? STAY_CONCURRENT_CALLS : STAY_NO_SYNC_POINT;
    finalize_count++;
    return STAY_NONE;
}

/* Stops the tracing that a window had to leave on. Returns false while running work or a graph prevents that. */
static bool stop_tracing(struct shm_header *header)
{
    finalize_blocker = finalize_blocker ? finalize_blocker : STAY_UNFINISHED;
    session_limit_memory(header);
    bool has_stopped = !graphs_forbid_stopping(header) && drain_poll(header) && disable_kinds(header);
    header->stay_attached_reason = traces_for_good ? STAY_TRACING : finalize_blocker;
    if (!has_stopped && !urgency_check())
        return false;
    /* If urgent, the kinds stay enabled: the job is exiting, or another profiler wants them anyway. */
    drain_cancel_poll();
    enabled_kinds = 0;
    disable_pending = traces_for_good = false;
    if (!activity_was_taken_over())
        pool_force_flush(header);
    pool_uncap();
    return true;
}

bool session_unsubscribe(struct shared_memory *shm, bool (*is_urgent)(void))
{
    if (!subscribed)
        return true;
    urgency_check = is_urgent;
    gate_disable();
    if (enabled_kinds && !stop_tracing(&shm->header))
        return false;
    if (activity_was_taken_over() && !finalize_blocker)
        finalize_blocker = STAY_OTHER_TOOL;
    activity_restore_callbacks();
    struct work_seen seen = recorder_release();
    seen.multiple_streams |= shm->header.options & OPTION_IN_PROCESS; /* by now it may use any stream */
    enum stay_attached_reason reason = try_finalize(&shm->header, seen);
    shm->header.stay_attached_reason = finalize_blocker = reason;
    deadline = monotonic_ns() + CALLS_RETURN_TIMEOUT;
    leaving_since = leaving_since ? leaving_since : monotonic_ns();
    if (reason && !unsubscribe(should_force_unsubscribe, is_urgent() ? INT64_MAX : CALLS_RETURN_BRIEF_TIMEOUT))
        return false;
    other_profilers_unhook();
    subscribed = false;
    return true;
}
