/* Classifies driver calls by role, and acts on them as the job's threads enter and leave them. */
#define _GNU_SOURCE
#include "callbacks.h"

#include <errno.h>
#include <unistd.h>

#include "../core/agent.h"
#include "../core/clock.h"
#include "../core/cuda_driver.h"
#include "../core/hash.h"
#include "../counters/launch_gate.h"
#include "../record/ring.h"
#include "../safety/drain.h"
#include "../safety/first_graph.h"
#include "../safety/work_markers.h"
#include "../stacks/sites.h"
#include "callback_toggle.h"
#include "cupti_abi.h"
#include "loader.h"

#define CONCURRENCY_WATCH_MS 50
#define MAX_DRAIN_WAIT (1000 * MS)
#define MAX_HOLDS 40u
/* A call's scratch word has this subscription's mark, the low bits of its start if it is timed, and its gate_result. */
#define SCRATCH_MARK_MASK (~0ULL << 44)
#define SCRATCH_TIME_MASK (~SCRATCH_MARK_MASK & ~(uint64_t)GATE_RESULT_MASK)

enum finalize_state { FINALIZE_OFF, FINALIZE_ARMED, FINALIZE_RUNNING, FINALIZE_DONE };

static _Atomic uint16_t roles[MAX_CALLBACK_IDS];
static _Atomic unsigned active_roles;
static _Atomic uint64_t scratch_mark, recorded_since;
static _Atomic bool saw_graph, saw_concurrent_calls;
static _Atomic enum finalize_state finalize_state;
static _Atomic uint32_t awaited_stream;
static _Atomic unsigned awaited_roles;
/* For callbacks_finalize_when_drained: each hold of a thread has a number. */
static _Atomic bool awaits_drain;
static _Atomic unsigned holds, drained_hold;
static void *const *subscription;

static bool starts_with(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

static bool manages_resources(const char *name)
{
    static const char *const prefixes[] = { "cuMemAlloc", "cuMemHostAlloc", "cuMemFree", "cuMemCreate", "cuMemRelease",
                                            "cuMemMap", "cuMemUnmap", "cuMemSetAccess", "cuModuleLoad", "cuLibraryLoad" };
    for (size_t n = 0; n < sizeof prefixes / sizeof *prefixes; n++)
        if (starts_with(name, prefixes[n]))
            return true;
    return false;
}

/* Classifies by name, since each release adds versions of these calls under new numbers. */
static uint16_t role_of(const char *name)
{
    if (starts_with(name, "cuCtxSynchronize"))
        return ROLE_RECORDED | ROLE_DEVICE_SYNC;
    if (starts_with(name, "cuStreamSynchronize"))
        return ROLE_RECORDED | ROLE_STREAM_SYNC;
    if (starts_with(name, "cuMemcpyDtoH_"))
        return ROLE_RECORDED | ROLE_STREAM_SYNC | ROLE_LAUNCH;
    if (starts_with(name, "cuLaunch") || starts_with(name, "cuMemcpy") || starts_with(name, "cuMemset"))
        return ROLE_RECORDED | ROLE_LAUNCH;
    if (starts_with(name, "cuEventSynchronize"))
        return ROLE_RECORDED;
    if (manages_resources(name))
        return ROLE_RECORDED | ROLE_RESOURCE;
    if (starts_with(name, "cuEventQuery") || starts_with(name, "cuStreamQuery") || starts_with(name, "cuEventRecord"))
        return ROLE_POLL;
    if (starts_with(name, "cuGraphLaunch"))
        return ROLE_RECORDED | ROLE_GRAPH | ROLE_LAUNCH;
    if ((starts_with(name, "cuGraph") && !starts_with(name, "cuGraphics"))
        || starts_with(name, "cuStreamBeginCapture") || starts_with(name, "cuStreamEndCapture"))
        return ROLE_GRAPH;
    return 0;
}

static uint16_t gate_role_of(const char *name)
{
    if (starts_with(name, "cuLaunchKernel"))
        return ROLE_GATED | ROLE_KERNEL;
    if (starts_with(name, "cuStreamBeginCapture"))
        return ROLE_GATED | ROLE_GRAPH_BEGIN;
    if (starts_with(name, "cuStreamEndCapture"))
        return ROLE_GATED | ROLE_GRAPH_END;
    if (starts_with(name, "cuCtxDestroy") || starts_with(name, "cuGreenCtxDestroy")
        || starts_with(name, "cuDevicePrimaryCtxRes") || starts_with(name, "cuDevicePrimaryCtxRelease"))
        return ROLE_GATED | ROLE_CONTEXT_END;
    /* Cooperative launches are among these, and are never measured: their blocks wait for each other. */
    return starts_with(name, "cuLaunch") || starts_with(name, "cuGraphLaunch") ? ROLE_GATED : 0;
}

static void record_call(const void *data, uint64_t start, uint64_t end)
{
    struct shm_record call = { .kind = KIND_CALL, .start = start, .end = end };
    const char *name;
    ABI_READ(call.correlation, data, ABI_CALL_CORRELATION);
    ABI_READ(name, data, ABI_CALL_NAME);
    sites_fill_record(&call);
    ring_add_host_record(call, name);
}

static void note_site(const void *data, unsigned role)
{
    uint32_t correlation;
    const char *kernel = NULL;
    ABI_READ(correlation, data, ABI_CALL_CORRELATION);
    if (role & ROLE_KERNEL)
        ABI_READ(kernel, data, ABI_CALL_SYMBOL);
    sites_enter_call(correlation, role & ROLE_LAUNCH, kernel);
    if (role & ROLE_GRAPH) {
        void *const *arguments;
        ABI_READ(arguments, data, ABI_CALL_ARGUMENTS);
        sites_note_graph_launch(correlation, arguments ? arguments[0] : NULL);
    }
}

/* Returns the id that the records of a graph's node will have, or 0. */
static uint64_t read_node_id(const void *data, size_t offset)
{
    const void *graph_data;
    void *node = NULL;
    uint64_t id = 0;
    ABI_READ(graph_data, data, ABI_RESOURCE_DESCRIPTOR);
    if (graph_data)
        ABI_READ(node, graph_data, offset);
    return node && cupti.cuptiGetGraphNodeId(node, &id) == ABI_SUCCESS ? id : 0;
}

static void handle_graph_event(uint32_t id, const void *data)
{
    if (id == ABI_GRAPH_CREATED || id == ABI_GRAPH_NODE_CREATED) {
        saw_graph = true;
        gate_note_graph_node();
    }
    if (!(active_roles & ROLE_LAUNCH) || (id != ABI_GRAPH_NODE_CREATED && id != ABI_GRAPH_NODE_CLONED))
        return;
    uint64_t node = read_node_id(data, ABI_GRAPH_NODE);
    uint64_t original = id == ABI_GRAPH_NODE_CLONED ? read_node_id(data, ABI_GRAPH_ORIGINAL_NODE) : 0;
    if (node && (original || id == ABI_GRAPH_NODE_CREATED))
        sites_add_graph_node(node, original);
}

/* A plain copy waits for the default stream. */
static bool waited_for_our_stream(const void *data)
{
    const char *name;
    void *const *arguments, *context;
    uint32_t id;
    ABI_READ(name, data, ABI_CALL_NAME);
    ABI_READ(arguments, data, ABI_CALL_ARGUMENTS);
    ABI_READ(context, data, ABI_CALL_CONTEXT);
    void *stream = starts_with(name, "cuStreamSynchronize") && arguments ? arguments[0] : NULL;
    bool per_thread = strstr(name, "_pt");
    return cupti.cuptiGetStreamIdEx(context, stream, per_thread, &id) == ABI_SUCCESS && id == awaited_stream;
}

/* cuptiFinalize can crash a thread that calls CUDA meanwhile. Threads that take turns, as PyTorch's do, make no
 * calls while this one is held; an independent thread shows itself by making one. */
static bool other_threads_stay_idle(void)
{
    int64_t until = monotonic_ns() + CONCURRENCY_WATCH_MS * MS;
    while (!saw_concurrent_calls && monotonic_ns() < until)
        usleep(1000);
    return !saw_concurrent_calls;
}

/* Holds this thread until the agent's has seen all work end, and the others have then made no call for a while. */
static bool hold_until_drained(void)
{
    saw_concurrent_calls = false;
    unsigned hold = ++holds;
    for (int64_t until = monotonic_ns() + MAX_DRAIN_WAIT; drained_hold != hold; usleep(500))
        if (saw_concurrent_calls || monotonic_ns() > until)
            return false;
    return other_threads_stay_idle();
}

static void finalize_here(const void *data, unsigned role)
{
    const int *result;
    enum finalize_state armed = FINALIZE_ARMED;
    ABI_READ(result, data, ABI_CALL_RESULT);
    if (!result || *result != 0 || !atomic_compare_exchange_strong(&finalize_state, &armed, FINALIZE_RUNNING))
        return;
    if (awaits_drain ? !hold_until_drained() : !(role & ROLE_DEVICE_SYNC) && !waited_for_our_stream(data))
        finalize_state = holds < MAX_HOLDS ? FINALIZE_ARMED : FINALIZE_OFF;
    else
        finalize_state = (awaits_drain || other_threads_stay_idle()) && !saw_graph
            && cupti.cuptiFinalize() == ABI_SUCCESS ? FINALIZE_DONE : FINALIZE_OFF;
}

/* A call that was in progress when its callback was enabled has anything in its scratch word. */
static void handle_call_exit(uint32_t id, const void *data, uint64_t scratch)
{
    unsigned role = roles[id] & active_roles;
    if ((scratch & SCRATCH_MARK_MASK) == scratch_mark) {
        if (scratch & SCRATCH_TIME_MASK && role & ROLES_TIMED && ring_wants_host_records()) {
            uint64_t end = unix_ns(), start = end - ((end - (scratch & SCRATCH_TIME_MASK)) & ~SCRATCH_MARK_MASK);
            if (recorded_since <= start)
                record_call(data, start, end);
        }
        toggle_exit_call(id);
    }
    if (role & awaited_roles)
        finalize_here(data, role);
}

void callbacks_dispatch(void *user, uint32_t domain, uint32_t id, const void *data)
{
    (void)user;
    if (agent_is_this_thread() || markers_is_this_thread())
        return;
    if (domain == ABI_DOMAIN_RESOURCE)
        handle_graph_event(id, data);
    if (domain != ABI_DOMAIN_DRIVER || id >= MAX_CALLBACK_IDS)
        return;
    if (roles[id] & ROLE_GRAPH)
        saw_graph = true;
    if (finalize_state == FINALIZE_RUNNING)
        saw_concurrent_calls = true;

    uint32_t site;
    uint64_t *scratch;
    ABI_READ(site, data, ABI_CALL_SITE);
    ABI_READ(scratch, data, ABI_CALL_SCRATCH);
    int saved_errno = errno;
    if (site == ABI_SITE_ENTER) {
        toggle_enter_call(id);
        if (roles[id] & ROLE_GRAPH)
            first_graph_hold();
        if (active_roles & ROLE_LAUNCH && roles[id] & active_roles & (ROLE_LAUNCH | ROLES_TIMED))
            note_site(data, roles[id]);
        uint64_t time = roles[id] & active_roles & ROLES_TIMED ? unix_ns() : 0;
        *scratch = scratch_mark | (time & SCRATCH_TIME_MASK) | gate_enter_call(roles[id], data);
    } else if (scratch) {
        uint64_t entered = *scratch;
        gate_exit_call(roles[id], (enum gate_result)(entered & GATE_RESULT_MASK));
        *scratch = 0;
        sites_exit_call();
        handle_call_exit(id, data, entered);
    }
    errno = saved_errno;
}

void callbacks_prepare(void *const *subscriber)
{
    toggle_reset(subscription = subscriber);
    gate_reset();
    scratch_mark = (hash_word(scratch_mark, 1) | 1ULL << 63) & SCRATCH_MARK_MASK;
    active_roles = 0;
    saw_graph = saw_concurrent_calls = awaits_drain = false;
    holds = drained_hold = 0;
    finalize_state = FINALIZE_OFF;
    for (uint32_t id = 1; id < MAX_CALLBACK_IDS; id++) {
        const char *name = NULL;
        int status = cupti.cuptiGetCallbackName(ABI_DOMAIN_DRIVER, id, &name);
        roles[id] = status == ABI_SUCCESS && name ? role_of(name) | gate_role_of(name) : 0;
    }
}

static int first_error(int earlier, int later)
{
    return earlier != ABI_SUCCESS ? earlier : later;
}

/* A CUPTI that is newer than the driver may refuse a call that the driver lacks. The job cannot make that call. */
static int follow_call(uint32_t id)
{
    const char *name;
    int status = toggle_enable(id);
    if (status != ABI_INVALID_PARAMETER || cupti.cuptiGetCallbackName(ABI_DOMAIN_DRIVER, id, &name) != ABI_SUCCESS
        || !driver_lacks(name))
        return status;
    roles[id] = 0;
    return ABI_SUCCESS;
}

int callbacks_set_roles(unsigned wanted)
{
    unsigned before = active_roles;
    int status = ABI_SUCCESS;
    if (wanted & ~before & ROLES_TIMED)
        recorded_since = unix_ns();
    active_roles = wanted;
    for (uint32_t id = 1; wanted != before && id < MAX_CALLBACK_IDS; id++) {
        if (roles[id] & wanted)
            status = first_error(status, follow_call(id));
        else
            toggle_request_disable(id);
    }
    /* The first two catch a graph that was begun before we subscribed, and grows by plain launches. */
    static const struct {
        uint32_t id;
        unsigned roles;
    } events[] = {
        { ABI_GRAPH_CREATED, ROLE_GRAPH },
        { ABI_GRAPH_NODE_CREATED, ROLE_GRAPH | ROLE_LAUNCH },
        { ABI_GRAPH_NODE_CLONED, ROLE_LAUNCH },
    };
    for (size_t n = 0; n < sizeof events / sizeof *events; n++) {
        bool on = wanted & events[n].roles;
        if (on != (bool)(before & events[n].roles))
            status = first_error(status, cupti.cuptiEnableCallback(on, *subscription, ABI_DOMAIN_RESOURCE, events[n].id));
    }
    return status;
}

bool callbacks_disable_all(bool (*should_force)(void), int64_t timeout_ns)
{
    toggle_freeze(false);
    callbacks_set_roles(0);
    for (int64_t began = monotonic_ns(); !toggle_disable_pending(should_force()); usleep(1000))
        if (monotonic_ns() - began > timeout_ns)
            return false;
    return true;
}

bool callbacks_saw_graph(void)
{
    return saw_graph;
}

bool callbacks_saw_concurrent_calls(void)
{
    return saw_concurrent_calls;
}

/* Tells a held thread when the work that was launched before its hold has ended. The driver is then left alone. */
static void watch_drain(struct shm_header *header, unsigned *watched_hold)
{
    unsigned hold = holds;
    if (hold != *watched_hold)
        drain_cancel_poll();
    *watched_hold = hold;
    if (finalize_state == FINALIZE_RUNNING && drained_hold != hold && drain_poll(header))
        drained_hold = hold;
}

/* With a `header`, the agent's thread watches for work to end, and a hold that another thread disturbs is retried. */
static bool await_finalize(struct shm_header *header, unsigned sync_roles, bool (*should_abort)(void))
{
    awaits_drain = header;
    awaited_roles = sync_roles;
    if (callbacks_set_roles(ROLE_GRAPH | ROLE_RECORDED | ROLE_POLL | sync_roles) != ABI_SUCCESS)
        return false;
    toggle_freeze(true);
    unsigned watched_hold = 0;
    for (finalize_state = FINALIZE_ARMED;; usleep(500)) {
        /* Once a job thread has begun to finalize, nothing may touch CUPTI until it is done. */
        enum finalize_state seen = FINALIZE_ARMED;
        if (saw_graph || (saw_concurrent_calls && !header) || should_abort())
            atomic_compare_exchange_strong(&finalize_state, &seen, FINALIZE_OFF);
        seen = finalize_state;
        if (seen == FINALIZE_OFF || seen == FINALIZE_DONE)
            return seen == FINALIZE_DONE;
        if (header)
            watch_drain(header, &watched_hold);
    }
}

bool callbacks_finalize_at_sync(unsigned sync_roles, uint32_t stream, bool (*should_abort)(void))
{
    awaited_stream = stream;
    return await_finalize(NULL, sync_roles, should_abort);
}

bool callbacks_finalize_when_drained(struct shm_header *header, bool (*should_abort)(void))
{
    bool is_done = await_finalize(header, ROLE_DEVICE_SYNC | ROLE_STREAM_SYNC, should_abort);
    drain_cancel_poll();
    return is_done;
}
