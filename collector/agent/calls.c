#define _GNU_SOURCE
#include "calls.h"

#include <errno.h>
#include <unistd.h>

#include "clock.h"
#include "cupti_abi.h"
#include "library.h"

#define MOST_CALLS 2048u

enum gate { GATE_SHUT, GATE_OPEN, GATE_FINALIZING, GATE_FINALIZED };

static _Atomic uint8_t roles[MOST_CALLS];
static _Atomic unsigned followed;
static _Atomic uint64_t followed_since;
static _Atomic bool saw_graph;
static _Atomic enum gate gate;
static _Atomic uint32_t awaited_stream;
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
    if (begins(name, "cuGraphLaunch"))
        return CALLS_RECORDED | CALLS_GRAPH;
    if ((begins(name, "cuGraph") && !begins(name, "cuGraphics"))
        || begins(name, "cuStreamBeginCapture") || begins(name, "cuStreamEndCapture"))
        return CALLS_GRAPH;
    return 0;
}

static void record(const void *data, bool entering)
{
    uint64_t *scratch, time = unix_time();
    ABI_READ(scratch, data, ABI_CALL_SCRATCH);
    if (entering) {
        *scratch = time;
    } else if (followed_since <= *scratch && *scratch <= time && records_wanted()) {
        struct link_record call = { .kind = KIND_CALL, .start = *scratch, .end = time };
        const char *name;
        ABI_READ(call.correlation, data, ABI_CALL_CORRELATION);
        ABI_READ(name, data, ABI_CALL_NAME);
        records_add_host(call, name);
    }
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

static void finalize_here(const void *data, unsigned role)
{
    const int *result;
    enum gate open = GATE_OPEN;
    ABI_READ(result, data, ABI_CALL_RESULT);
    if (!result || *result != 0 || !atomic_compare_exchange_strong(&gate, &open, GATE_FINALIZING))
        return;
    int before = errno;
    if (!(role & CALLS_DEVICE_WAIT) && !waited_for_our_stream(data))
        gate = GATE_OPEN;
    else
        gate = !saw_graph && api.cuptiFinalize() == ABI_SUCCESS ? GATE_FINALIZED : GATE_SHUT;
    errno = before;
}

void calls_callback(void *user, uint32_t domain, uint32_t id, const void *data)
{
    (void)user;
    if (domain == ABI_DOMAIN_RESOURCE && (id == ABI_GRAPH_CREATED || id == ABI_GRAPH_NODE_CREATED))
        saw_graph = true;
    if (domain != ABI_DOMAIN_DRIVER || id >= MOST_CALLS)
        return;
    uint32_t site;
    unsigned role = roles[id] & followed;
    ABI_READ(site, data, ABI_CALL_SITE);
    if (role & CALLS_GRAPH)
        saw_graph = true;
    if (role & CALLS_RECORDED)
        record(data, site == ABI_SITE_ENTER);
    if (role & (CALLS_STREAM_WAIT | CALLS_DEVICE_WAIT) && site != ABI_SITE_ENTER)
        finalize_here(data, role);
}

void calls_prepare(void *const *subscriber)
{
    subscription = subscriber;
    followed = 0;
    saw_graph = false;
    for (uint32_t id = 1; id < MOST_CALLS; id++) {
        const char *name = NULL;
        int status = api.cuptiGetCallbackName(ABI_DOMAIN_DRIVER, id, &name);
        roles[id] = status == ABI_SUCCESS && name ? role_of(name) : 0;
    }
}

static int enable(int status, bool on, uint32_t domain, uint32_t id)
{
    int next = api.cuptiEnableCallback(on, *subscription, domain, id);
    return status != ABI_SUCCESS ? status : next;
}

int calls_follow(unsigned wanted)
{
    unsigned before = followed;
    int status = ABI_SUCCESS;
    if (wanted & ~before & CALLS_RECORDED)
        followed_since = unix_time();
    followed = wanted;
    for (uint32_t id = 1; id < MOST_CALLS; id++) {
        bool was = roles[id] & before, is = roles[id] & wanted;
        if (was != is)
            status = enable(status, is, ABI_DOMAIN_DRIVER, id);
    }
    /* These catch a graph that was begun before we subscribed, and grows by plain launches. */
    if ((before ^ wanted) & CALLS_GRAPH) {
        status = enable(status, wanted & CALLS_GRAPH, ABI_DOMAIN_RESOURCE, ABI_GRAPH_CREATED);
        status = enable(status, wanted & CALLS_GRAPH, ABI_DOMAIN_RESOURCE, ABI_GRAPH_NODE_CREATED);
    }
    return status;
}

bool calls_saw_graph(void)
{
    return saw_graph;
}

bool calls_finalize(unsigned waits, uint32_t stream, bool (*give_up)(void))
{
    awaited_stream = stream;
    if (calls_follow(CALLS_GRAPH | waits) != ABI_SUCCESS)
        return false;
    for (gate = GATE_OPEN;; usleep(500)) {
        /* Once a thread has gone through, nothing may touch CUPTI until it is back. */
        enum gate seen = GATE_OPEN;
        if (saw_graph || give_up())
            atomic_compare_exchange_strong(&gate, &seen, GATE_SHUT);
        seen = gate;
        if (seen == GATE_SHUT || seen == GATE_FINALIZED)
            return seen == GATE_FINALIZED;
    }
}
