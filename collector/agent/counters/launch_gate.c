/* Keeps other launches away from the one that is being measured. The Range Profiler counts whatever is launched
 * while it is started, and waits for all of the GPU's work. So every launch passes a gate (a mutex), which the
 * measured one keeps locked until it returns. */
#define _GNU_SOURCE
#include "launch_gate.h"

#include <pthread.h>
#include <unistd.h>

#include "../core/agent.h"
#include "../core/clock.h"
#include "../core/cuda_driver.h"
#include "../cupti/callbacks.h"
#include "../cupti/cupti_abi.h"
#include "kernel_list.h"
#include "range_profiler.h"

#define MAX_HOLD (30000 * MS)
/* Time reserved from the budget for a launch that opens the profiler, for any other, and for closing it. The first
 * two rise to what the last such launch cost, up to twice these values. */
#define MIN_OPEN_COST (280 * MS)
#define MIN_LAUNCH_COST (45 * MS)
#define CLOSE_COST (100 * MS) /* over twice what it takes, for a last launch that is slower than expected */
#define MIN_GRAPH_FREE_TIME (250 * MS)
#define GATE_TIMEOUT_S 5

static struct counter_control *control;
static _Atomic bool enabled, ending, gate_timed_out;
static uint32_t completed_number;

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pthread_t gate_owner;
static _Atomic int launches_in_flight, open_graph_captures;
static _Atomic int64_t last_graph_node_at;
static struct { bool commands[COMMAND_END], start, stop; } exit_handler_registered;

/* Protected by the gate. */
static struct {
    bool wait_for_requests, halted;
    int64_t budget, held, enabled_at, charged_until, started, open_cost, launch_cost;
    int64_t *estimate; /* open_cost or launch_cost, whichever applies to this launch */
    uint32_t samples, set;
    struct counter_kernel *kernel;
} state;

/* A launch does not wait for ever, since the measured kernel may be waiting for it. */
static bool lock_gate(bool wait_forever)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += GATE_TIMEOUT_S;
    if (wait_forever ? pthread_mutex_lock(&gate) : pthread_mutex_timedlock(&gate, &deadline))
        return false;
    gate_owner = pthread_self();
    state.charged_until = monotonic_ns();
    return true;
}

static void unlock_gate(void)
{
    gate_owner = 0;
    pthread_mutex_unlock(&gate);
}

static void charge_budget(void)
{
    int64_t time = monotonic_ns();
    control->held_ns = (uint64_t)(state.held += time - state.charged_until);
    state.charged_until = time;
}

static int64_t budget_left(void)
{
    return state.budget - state.held - (monotonic_ns() - state.charged_until) - CLOSE_COST;
}

static bool note_skip(enum skip_reason reason, bool halt)
{
    control->skip_reasons |= reason;
    state.halted |= halt;
    return false;
}

static void wait_for_request(const struct counter_kernel *kernel)
{
    control->waiting_kernel = 1 + (uint32_t)(kernel - control->kernels);
    while (!ending && control->waiting_kernel && budget_left() > 0)
        usleep(50);
    if (!ending && control->waiting_kernel)
        note_skip(SKIP_UNANSWERED, true);
}

/* Waiting for the GPU would invalidate a graph that any thread is capturing from a stream. A capture that began
 * before our callbacks were enabled is detected by its new nodes. */
static bool graph_is_being_captured(void *stream)
{
    int capturing = 0;
    return open_graph_captures > 0
        || (!state.wait_for_requests && monotonic_ns() - last_graph_node_at < MIN_GRAPH_FREE_TIME)
        || driver.cuStreamIsCapturing(stream, &capturing) || capturing;
}

/* Waits within the budget: CUPTI would wait without limit, and a running kernel may be waiting for this thread. */
static bool wait_for_gpu_idle(void *context, int64_t reserve)
{
    while (launches_in_flight > 0 && !ending && !gate_timed_out && budget_left() > reserve)
        usleep(50);
    void *event;
    if (launches_in_flight > 0 || driver.cuEventCreate(&event, DRIVER_UNTIMED_EVENT))
        return false;
    int status = driver.cuCtxRecordEvent(context, event);
    while (!status && (status = driver.cuEventQuery(event)) == DRIVER_NOT_READY && !ending && !gate_timed_out
           && budget_left() > reserve) {
        usleep(50);
        status = 0;
    }
    driver.cuEventDestroy_v2(event);
    return status == 0;
}

static void close_and_halt(void)
{
    profiler_close();
    state.halted = true;
}

static bool start_measurement(struct counter_kernel *kernel, uint32_t set, void *context, void *stream)
{
    if (!profiler_has_set(set))
        return false;
    uint64_t expected = kernel->expected_ns;
    state.estimate = profiler_is_open(context, set) ? &state.launch_cost : &state.open_cost;
    int64_t min_cost = state.estimate == &state.launch_cost ? MIN_LAUNCH_COST : MIN_OPEN_COST, last = *state.estimate;
    int64_t cost = last < min_cost ? min_cost : last > 2 * min_cost ? 2 * min_cost : last;
    cost += expected < MAX_HOLD ? (int64_t)expected : MAX_HOLD;
    if (budget_left() < cost || state.samples == COUNTER_MAX_SAMPLES) {
        kernel->request = MEASURE_SKIP;
        return note_skip(SKIP_BUDGET_SPENT, false);
    }
    if (!state.wait_for_requests && monotonic_ns() - state.enabled_at < MIN_GRAPH_FREE_TIME)
        return false; /* too soon to rule out a graph capture */
    if (graph_is_being_captured(stream))
        return note_skip(SKIP_GRAPH_BUILDING, false);
    control->draining = true;
    bool gpu_idle = wait_for_gpu_idle(context, cost) && !gate_timed_out;
    control->draining = false;
    if (!gpu_idle)
        return !ending && note_skip(SKIP_BUSY_GPU, true);
    state.started = monotonic_ns();
    bool started = profiler_start(context, set, &control->launch_error);
    agent_register_exit_handler(&exit_handler_registered.start);
    if (!started) {
        close_and_halt();
        return false;
    }
    state.kernel = kernel, state.set = set;
    return true;
}

static bool measure_if_requested(const void *data)
{
    void *stream, *context;
    struct counter_kernel *kernel = kernel_list_note_launch(control, data, &stream);
    if (!kernel)
        return false;
    if (kernel->request == MEASURE_NONE && state.wait_for_requests) {
        wait_for_request(kernel);
        charge_budget();
    }
    uint32_t request = kernel->request;
    if (request < MEASURE_FIRST_SET || state.halted || ending || !kernel_list_is_due(control, kernel))
        return false;
    ABI_READ(context, data, ABI_CALL_CONTEXT);
    bool started = start_measurement(kernel, request - MEASURE_FIRST_SET, context, stream);
    charge_budget();
    return started;
}

enum gate_result gate_enter_call(unsigned role, const void *data)
{
    if (role & ROLE_GRAPH_BEGIN)
        open_graph_captures++;
    if (!enabled || !(role & ROLE_GATED) || gate_owner == pthread_self())
        return GATE_BYPASSED;
    bool closes_profiler = role & (ROLE_GRAPH_BEGIN | ROLE_CONTEXT_END);
    if (!lock_gate(closes_profiler)) {
        gate_timed_out = true;
        return GATE_BYPASSED;
    }
    if (enabled && closes_profiler) {
        profiler_close();
        charge_budget();
    } else if (enabled && role & ROLE_KERNEL && !state.halted && measure_if_requested(data)) {
        return GATE_MEASURED;
    }
    launches_in_flight++;
    unlock_gate();
    return GATE_PASSED;
}

static void finish_measurement(void)
{
    struct counter_sample *sample = &control->samples[state.samples];
    sample->kernel = (uint32_t)(state.kernel - control->kernels), sample->set = state.set;
    bool read = profiler_stop(sample->values, &control->launch_error);
    agent_register_exit_handler(&exit_handler_registered.stop);
    if (!read)
        close_and_halt();
    charge_budget();
    *state.estimate = state.charged_until - state.started;
    state.kernel->request = MEASURE_NONE;
    control->sample_count = state.samples += read;
    unlock_gate();
}

void gate_exit_call(unsigned role, enum gate_result result)
{
    if (result == GATE_MEASURED && gate_owner == pthread_self())
        finish_measurement();
    for (int open = open_graph_captures; role & ROLE_GRAPH_END && open > 0;)
        if (atomic_compare_exchange_weak(&open_graph_captures, &open, open - 1))
            break;
    if (result == GATE_PASSED)
        launches_in_flight--;
}

void gate_reset(void)
{
    open_graph_captures = 0;
}

void gate_note_graph_node(void)
{
    last_graph_node_at = monotonic_ns();
}

void gate_enable(struct shared_memory *shm, bool wait_for_requests)
{
    if (control)
        return;
    pthread_mutex_lock(&gate);
    control = &shm->control;
    uint64_t budget = shm->header.max_hold_ns;
    state = (__typeof__(state)){ .wait_for_requests = wait_for_requests,
                                 .budget = budget < MAX_HOLD ? (int64_t)budget : MAX_HOLD };
    kernel_list_reset();
    completed_number = 0;
    ending = gate_timed_out = false;
    launches_in_flight = 0;
    state.enabled_at = monotonic_ns();
    if (!(enabled = driver_load() && driver.cuCtxRecordEvent))
        control->launch_error.status = ERROR_OLD_DRIVER;
    pthread_mutex_unlock(&gate);
}

void gate_halt_with_error(const char *call, int status)
{
    lock_gate(true);
    state.halted = true;
    if (!control->launch_error.status)
        profiler_set_error(&control->launch_error, call, status);
    unlock_gate();
}

bool gate_is_enabled(void)
{
    return enabled;
}

static void turn_off(void)
{
    ending = true; /* the gate stays enabled, so destroying a context waits for the profiler to close */
    lock_gate(true);
    profiler_close();
    if (enabled)
        charge_budget();
    profiler_free_sets();
    enabled = false;
    unlock_gate();
}

void gate_serve_command(void)
{
    if (!control || control->command_number == completed_number)
        return;
    completed_number = control->command_number;
    control->command_error.status = 0;
    uint32_t command_type = enabled ? control->command_type : COMMAND_END;
    if (command_type == COMMAND_PREPARE)
        profiler_prepare(control, &control->command_error);
    else if (command_type == COMMAND_LIST_METRICS)
        profiler_list_metrics(control, &control->command_error);
    else if (command_type == COMMAND_COUNT_PASSES || command_type == COMMAND_DEFINE_SET)
        profiler_define_set(control, command_type == COMMAND_DEFINE_SET, &control->command_error);
    else
        turn_off();
    if (command_type < COMMAND_END)
        agent_register_exit_handler(&exit_handler_registered.commands[command_type]);
    control->completed_number = completed_number;
}

void gate_disable(void)
{
    if (!control)
        return;
    turn_off();
    control->skip_reasons |= SKIP_UNSUBSCRIBED;
    control = NULL;
}
