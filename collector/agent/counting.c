/* The profiler takes in whatever is launched while it is started, and waits for all of the GPU's
 * work. So every launch passes a gate, which the measured one keeps shut until it returns. */
#define _GNU_SOURCE
#include "counting.h"

#include <pthread.h>
#include <unistd.h>

#include "agent.h"
#include "calls.h"
#include "clock.h"
#include "cupti_abi.h"
#include "driver.h"
#include "launches.h"
#include "profiler.h"

#define LONGEST_HOLD (30000 * MS)
/* The least allowed for: a launch that takes the counters, any other, and giving them back.
 * The first two follow what the last one cost, up to twice as much. */
#define OPENING (280 * MS)
#define LAUNCH (45 * MS)
#define CLOSING (40 * MS)
#define GRAPH_QUIET (250 * MS)
#define GATE_PATIENCE_S 5

static struct desk *desk;
static _Atomic bool on, ending, barged;
static uint32_t answered;

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pthread_t keeper;
static _Atomic int launching, graphs_open;
static _Atomic int64_t node_made_at;
static struct { bool verbs[VERB_END], start, stop; } hooked;

/* Behind the gate. */
static struct {
    bool asking, halted;
    int64_t budget, held, began, since, started, opening_ns, launch_ns;
    int64_t *estimate; /* which of those two this launch is */
    uint32_t samples, set;
    struct desk_kernel *kernel;
} now;

/* A launch does not wait for ever, since the measured kernel may be waiting for it. */
static bool shut_gate(bool patient)
{
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += GATE_PATIENCE_S;
    if (patient ? pthread_mutex_lock(&gate) : pthread_mutex_timedlock(&gate, &limit))
        return false;
    keeper = pthread_self();
    now.since = steady_time();
    return true;
}

static void open_gate(void)
{
    keeper = 0;
    pthread_mutex_unlock(&gate);
}

static void charge(void)
{
    int64_t time = steady_time();
    desk->held_ns = (uint64_t)(now.held += time - now.since);
    now.since = time;
}

static int64_t time_left(void)
{
    return now.budget - now.held - (steady_time() - now.since) - CLOSING;
}

static bool hitch(enum desk_hitch cause, bool halt)
{
    desk->hitches |= cause;
    now.halted |= halt;
    return false;
}

static void ask(const struct desk_kernel *kernel)
{
    desk->question = 1 + (uint32_t)(kernel - desk->kernels);
    while (!ending && desk->question && time_left() > 0)
        usleep(50);
    if (!ending && desk->question)
        hitch(HITCH_UNANSWERED, true);
}

/* Waiting for the GPU would spoil a graph that any thread is capturing from a stream.
 * One that was begun before we listened shows by its new nodes. */
static bool graph_in_the_making(void *stream)
{
    int capturing = 0;
    return graphs_open > 0 || (!now.asking && steady_time() - node_made_at < GRAPH_QUIET)
        || driver.cuStreamIsCapturing(stream, &capturing) || capturing;
}

/* CUPTI would wait without limit, and a running kernel may be waiting for this thread. */
static bool drain(void *context, int64_t reserve)
{
    while (launching > 0 && !ending && !barged && time_left() > reserve)
        usleep(50);
    void *event;
    if (launching > 0 || driver.cuEventCreate(&event, DRIVER_UNTIMED_EVENT))
        return false;
    int status = driver.cuCtxRecordEvent(context, event);
    while (!status && (status = driver.cuEventQuery(event)) == DRIVER_NOT_READY && !ending && !barged
           && time_left() > reserve) {
        usleep(50);
        status = 0;
    }
    driver.cuEventDestroy_v2(event);
    return status == 0;
}

static void give_up(void)
{
    profiler_close();
    now.halted = true;
}

static bool start(struct desk_kernel *kernel, uint32_t set, void *context, void *stream)
{
    if (!profiler_has_set(set))
        return false;
    uint64_t extra = kernel->extra_ns;
    now.estimate = profiler_is_open(context, set) ? &now.launch_ns : &now.opening_ns;
    int64_t least = now.estimate == &now.launch_ns ? LAUNCH : OPENING, last = *now.estimate;
    int64_t cost = last < least ? least : last > 2 * least ? 2 * least : last;
    cost += extra < LONGEST_HOLD ? (int64_t)extra : LONGEST_HOLD;
    if (time_left() < cost || now.samples == DESK_SAMPLES) {
        kernel->order = ORDER_SKIP;
        return hitch(HITCH_SPENT, false);
    }
    if (!now.asking && steady_time() - now.began < GRAPH_QUIET) /* still listening for nodes */
        return false;
    if (graph_in_the_making(stream))
        return hitch(HITCH_GRAPH_BUILDING, false);
    desk->draining = true;
    bool alone = drain(context, cost) && !barged;
    desk->draining = false;
    if (!alone)
        return !ending && hitch(HITCH_BUSY_GPU, true);
    now.started = steady_time();
    bool started = profiler_start(context, set, &desk->trouble);
    agent_hook_exit(&hooked.start);
    if (!started) {
        give_up();
        return false;
    }
    now.kernel = kernel, now.set = set;
    return true;
}

static bool measure(const void *data)
{
    void *stream, *context;
    struct desk_kernel *kernel = launches_find(desk, data, &stream);
    if (!kernel)
        return false;
    if (kernel->order == ORDER_NONE && now.asking) {
        ask(kernel);
        charge();
    }
    uint32_t order = kernel->order;
    if (order < ORDER_FIRST_SET || now.halted || ending || !launches_is_due(desk, kernel))
        return false;
    ABI_READ(context, data, ABI_CALL_CONTEXT);
    bool started = start(kernel, order - ORDER_FIRST_SET, context, stream);
    charge();
    return started;
}

enum passage counting_enter(unsigned role, const void *data)
{
    if (role & CALLS_GRAPH_BEGIN)
        graphs_open++;
    if (!on || !(role & CALLS_COUNTED) || keeper == pthread_self())
        return PASSAGE_UNSEEN;
    bool closing = role & (CALLS_GRAPH_BEGIN | CALLS_CONTEXT_END);
    if (!shut_gate(closing)) {
        barged = true;
        return PASSAGE_UNSEEN;
    }
    if (on && closing) {
        profiler_close();
        charge();
    } else if (on && role & CALLS_KERNEL && !now.halted && measure(data)) {
        return PASSAGE_MEASURED;
    }
    launching++;
    open_gate();
    return PASSAGE_FREE;
}

static void stop(void)
{
    struct desk_sample *sample = &desk->samples[now.samples];
    sample->kernel = (uint32_t)(now.kernel - desk->kernels), sample->set = now.set;
    bool read = profiler_stop(sample->values, &desk->trouble);
    agent_hook_exit(&hooked.stop);
    if (!read)
        give_up();
    charge();
    *now.estimate = now.since - now.started;
    now.kernel->order = ORDER_NONE;
    desk->sample_count = now.samples += read;
    open_gate();
}

void counting_exit(unsigned role, enum passage passage)
{
    if (passage == PASSAGE_MEASURED && keeper == pthread_self())
        stop();
    for (int open = graphs_open; role & CALLS_GRAPH_END && open > 0;)
        if (atomic_compare_exchange_weak(&graphs_open, &open, open - 1))
            break;
    if (passage == PASSAGE_FREE)
        launching--;
}

void counting_reset(void)
{
    graphs_open = 0;
}

void counting_saw_node(void)
{
    node_made_at = steady_time();
}

void counting_begin(struct link *link, bool asking)
{
    if (desk)
        return;
    pthread_mutex_lock(&gate);
    desk = &link->desk;
    uint64_t budget = link->header.hold_ns;
    now = (__typeof__(now)){ .asking = asking, .budget = budget < LONGEST_HOLD ? (int64_t)budget : LONGEST_HOLD };
    launches_reset();
    answered = 0;
    ending = barged = false;
    launching = 0;
    now.began = steady_time();
    if (!(on = driver_load() && driver.cuCtxRecordEvent))
        desk->trouble.status = FAULT_OLD_DRIVER;
    pthread_mutex_unlock(&gate);
}

void counting_refuse(const char *call, int status)
{
    shut_gate(true);
    now.halted = true;
    if (!desk->trouble.status)
        profiler_failed(&desk->trouble, call, status);
    open_gate();
}

bool counting_is_on(void)
{
    return on;
}

static void turn_off(void)
{
    ending = true; /* but still on, so that a context's end waits for the profiler's */
    shut_gate(true);
    profiler_close();
    if (on)
        charge();
    profiler_forget();
    on = false;
    open_gate();
}

void counting_serve(void)
{
    if (!desk || desk->command == answered)
        return;
    answered = desk->command;
    desk->refusal.status = 0;
    uint32_t verb = on ? desk->verb : VERB_END;
    if (verb == VERB_PREPARE)
        profiler_prepare(desk, &desk->refusal);
    else if (verb == VERB_LIST)
        profiler_list(desk, &desk->refusal);
    else if (verb == VERB_TRY || verb == VERB_DEFINE)
        profiler_define(desk, verb == VERB_DEFINE, &desk->refusal);
    else
        turn_off();
    if (verb < VERB_END)
        agent_hook_exit(&hooked.verbs[verb]);
    desk->answered = answered;
}

void counting_end(void)
{
    if (!desk)
        return;
    turn_off();
    desk->hitches |= HITCH_LEFT;
    desk = NULL;
}
