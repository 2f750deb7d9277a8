#define _GNU_SOURCE
#include "calls.h"

#include <errno.h>
#include <unistd.h>

#include "agent.h"
#include "clock.h"
#include "counting.h"
#include "cupti_abi.h"
#include "library.h"
#include "markers.h"
#include "switches.h"

#define LISTENING_MS 50

enum gate { GATE_SHUT, GATE_OPEN, GATE_FINALIZING, GATE_FINALIZED };

static _Atomic uint16_t roles[MOST_CALLS];
static _Atomic unsigned followed;
static _Atomic uint64_t subscribed_at, recorded_since;
static _Atomic bool saw_graph, saw_crowd;
static _Atomic enum gate gate;
static _Atomic uint32_t awaited_stream;
static _Atomic unsigned awaited_roles;
static void *const *subscription;

static bool begins(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* By name, since each release adds versions of these calls under new numbers. */
static uint8_t role_of(const char *name)
{
    if (begins(name, "cuCtxSynchronize"))
        return CALLS_RECORDED | CALLS_DEVICE_WAIT;
    if (begins(name, "cuStreamSynchronize") || begins(name, "cuMemcpyDtoH_"))
        return CALLS_RECORDED | CALLS_STREAM_WAIT;
    if (begins(name, "cuLaunch") || begins(name, "cuMemcpy") || begins(name, "cuMemset")
        || begins(name, "cuEventSynchronize"))
        return CALLS_RECORDED;
    if (begins(name, "cuEventQuery") || begins(name, "cuStreamQuery") || begins(name, "cuEventRecord"))
        return CALLS_POLL;
    if (begins(name, "cuGraphLaunch"))
        return CALLS_RECORDED | CALLS_GRAPH;
    if ((begins(name, "cuGraph") && !begins(name, "cuGraphics"))
        || begins(name, "cuStreamBeginCapture") || begins(name, "cuStreamEndCapture"))
        return CALLS_GRAPH;
    return 0;
}

static uint16_t counting_role_of(const char *name)
{
    if (begins(name, "cuLaunchKernel"))
        return CALLS_COUNTED | CALLS_KERNEL;
    if (begins(name, "cuStreamBeginCapture"))
        return CALLS_COUNTED | CALLS_GRAPH_BEGIN;
    if (begins(name, "cuStreamEndCapture"))
        return CALLS_COUNTED | CALLS_GRAPH_END;
    if (begins(name, "cuCtxDestroy") || begins(name, "cuGreenCtxDestroy") || begins(name, "cuDevicePrimaryCtxRes")
        || begins(name, "cuDevicePrimaryCtxRelease"))
        return CALLS_COUNTED | CALLS_CONTEXT_END;
    /* Cooperative launches are among these, and are never measured: their blocks wait for each other. */
    return begins(name, "cuLaunch") || begins(name, "cuGraphLaunch") ? CALLS_COUNTED : 0;
}

static void record(const void *data, uint64_t start, uint64_t end)
{
    struct link_record call = { .kind = KIND_CALL, .start = start, .end = end };
    const char *name;
    ABI_READ(call.correlation, data, ABI_CALL_CORRELATION);
    ABI_READ(name, data, ABI_CALL_NAME);
    records_add_host(call, name);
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
    void *stream = begins(name, "cuStreamSynchronize") && arguments ? arguments[0] : NULL;
    bool per_thread = strstr(name, "_pt");
    return api.cuptiGetStreamIdEx(context, stream, per_thread, &id) == ABI_SUCCESS && id == awaited_stream;
}

/* cuptiFinalize can crash a thread that calls CUDA meanwhile. Threads that take turns, as
 * PyTorch's do, fall silent while this one is held; one that runs on its own is heard. */
static bool alone(void)
{
    int64_t until = steady_time() + LISTENING_MS * MS;
    while (!saw_crowd && steady_time() < until)
        usleep(1000);
    return !saw_crowd;
}

static void finalize_here(const void *data, unsigned role)
{
    const int *result;
    enum gate open = GATE_OPEN;
    ABI_READ(result, data, ABI_CALL_RESULT);
    if (!result || *result != 0 || !atomic_compare_exchange_strong(&gate, &open, GATE_FINALIZING))
        return;
    if (!(role & CALLS_DEVICE_WAIT) && !waited_for_our_stream(data))
        gate = GATE_OPEN;
    else
        gate = alone() && !saw_graph && api.cuptiFinalize() == ABI_SUCCESS ? GATE_FINALIZED : GATE_SHUT;
}

static void leave_call(uint32_t id, unsigned role, const void *data, uint64_t start, uint64_t end)
{
    /* A call that was under way as its callback came on has no start. */
    if (subscribed_at <= start && start <= end) {
        if (role & CALLS_RECORDED && recorded_since <= start && records_wanted())
            record(data, start, end);
        switches_exit(id);
    }
    if (role & awaited_roles)
        finalize_here(data, role);
}

void calls_callback(void *user, uint32_t domain, uint32_t id, const void *data)
{
    (void)user;
    if (agent_is_this_thread() || markers_is_this_thread())
        return;
    if (domain == ABI_DOMAIN_RESOURCE && (id == ABI_GRAPH_CREATED || id == ABI_GRAPH_NODE_CREATED)) {
        saw_graph = true;
        counting_saw_node();
    }
    if (domain != ABI_DOMAIN_DRIVER || id >= MOST_CALLS)
        return;
    if (roles[id] & CALLS_GRAPH)
        saw_graph = true;
    if (gate == GATE_FINALIZING)
        saw_crowd = true;

    uint32_t site;
    uint64_t *scratch, time = unix_time();
    ABI_READ(site, data, ABI_CALL_SITE);
    ABI_READ(scratch, data, ABI_CALL_SCRATCH);
    int before = errno;
    if (site == ABI_SITE_ENTER) {
        switches_enter(id);
        /* The time's last two bits make way for the passage. */
        *scratch = (time & ~(uint64_t)PASSAGE_MASK) | counting_enter(roles[id], data);
    } else if (scratch) {
        uint64_t start = *scratch & ~(uint64_t)PASSAGE_MASK;
        counting_exit(roles[id], (enum passage)(*scratch & PASSAGE_MASK));
        *scratch = 0;
        leave_call(id, roles[id] & followed, data, start, time);
    }
    errno = before;
}

void calls_prepare(void *const *subscriber)
{
    switches_reset(subscription = subscriber);
    counting_reset();
    subscribed_at = unix_time();
    followed = 0;
    saw_graph = saw_crowd = false;
    gate = GATE_SHUT;
    for (uint32_t id = 1; id < MOST_CALLS; id++) {
        const char *name = NULL;
        int status = api.cuptiGetCallbackName(ABI_DOMAIN_DRIVER, id, &name);
        roles[id] = status == ABI_SUCCESS && name ? role_of(name) | counting_role_of(name) : 0;
    }
}

static int first_error(int earlier, int later)
{
    return earlier != ABI_SUCCESS ? earlier : later;
}

int calls_follow(unsigned wanted)
{
    unsigned before = followed;
    int status = ABI_SUCCESS;
    if (wanted & ~before & CALLS_RECORDED)
        recorded_since = unix_time();
    followed = wanted;
    for (uint32_t id = 1; wanted != before && id < MOST_CALLS; id++) {
        if (roles[id] & wanted)
            status = first_error(status, switches_on(id));
        else
            switches_retire(id);
    }
    /* These catch a graph that was begun before we subscribed, and grows by plain launches. */
    static const uint32_t events[] = { ABI_GRAPH_CREATED, ABI_GRAPH_NODE_CREATED };
    for (size_t n = 0; (before ^ wanted) & CALLS_GRAPH && n < 2; n++) {
        bool on = wanted & CALLS_GRAPH;
        status = first_error(status, api.cuptiEnableCallback(on, *subscription, ABI_DOMAIN_RESOURCE, events[n]));
    }
    return status;
}

void calls_end(bool (*give_up)(void))
{
    switches_freeze(false);
    calls_follow(0);
    while (!switches_sweep(give_up()))
        usleep(1000);
}

bool calls_saw_graph(void)
{
    return saw_graph;
}

bool calls_saw_crowd(void)
{
    return saw_crowd;
}

bool calls_finalize(unsigned waits, uint32_t stream, bool (*give_up)(void))
{
    awaited_stream = stream;
    awaited_roles = waits;
    if (calls_follow(CALLS_GRAPH | CALLS_RECORDED | CALLS_POLL | waits) != ABI_SUCCESS)
        return false;
    switches_freeze(true);
    for (gate = GATE_OPEN;; usleep(500)) {
        /* Once a thread has gone through, nothing may touch CUPTI until it is back. */
        enum gate seen = GATE_OPEN;
        if (saw_graph || saw_crowd || give_up())
            atomic_compare_exchange_strong(&gate, &seen, GATE_SHUT);
        seen = gate;
        if (seen == GATE_SHUT || seen == GATE_FINALIZED)
            return seen == GATE_FINALIZED;
    }
}
