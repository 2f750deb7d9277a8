/* Runs the agent's thread, which sleeps until a collector wakes it and then runs one capture at a time.
 *
 * This code lives in somebody's job. It prints nothing, takes no signal and trusts the collector with nothing that
 * could make it wait for ever. */
#define _GNU_SOURCE
#include "agent.h"

#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../coexist/activity_owner.h"
#include "../coexist/other_profilers.h"
#include "../counters/launch_gate.h"
#include "../cupti/session.h"
#include "../graphs/graph_lines.h"
#include "../record/buffers.h"
#include "../record/entries.h"
#include "../record/recorder.h"
#include "../safety/buffer_pool.h"
#include "../safety/first_graph.h"
#include "../stacks/sampler.h"
#include "../torch/iterations.h"
#include "../torch/step_time.h"
#include "clock.h"
#include "cuda_driver.h"
#include "thread_names.h"

#define MAX_WINDOW (60000 * MS)
#define FIRST_FLUSH_DELAY (20 * MS)
#define FLUSH_PERIOD (250 * MS)
#define SHORT_QUEUE_TIMEOUT (300 * MS)
#define LONG_QUEUE_TIMEOUT (1500 * MS)
#define LONGEST_QUEUE_TIMEOUT (5000 * MS)
#define HEARTBEAT_TIMEOUT (5000 * MS)
#define EXIT_TIMEOUT (3000 * MS)
#define UNSUBSCRIBE_RETRY_PERIOD (250 * MS)
#define FIRST_PYTORCH_SEARCH (1000 * MS)
#define LAST_PYTORCH_SEARCH (64000 * MS)

static struct shared_memory *shared;
static _Atomic pid_t owner_pid;
static _Atomic pthread_t agent_thread;
static _Atomic bool serving_started, exiting, in_cupti;
static _Atomic int64_t step_time_delay; /* until PyTorch is next looked for, or 0 if it is not */

static struct {
    uint32_t number, options;
    uint64_t heartbeat;
    int64_t heartbeat_at;
    bool collector_lost; /* stays set, or a collector that resumes would take a cut window for a whole one */
    enum outcome outcome;
} capture;

/* Sleeps until the wake word differs from `seen`. A negative timeout means no limit. */
static void wait_for_wake(uint32_t seen, int64_t timeout_ns)
{
    struct timespec timeout = { timeout_ns / (1000 * MS), timeout_ns % (1000 * MS) };
    syscall(SYS_futex, &shared->header.wake_word, FUTEX_WAIT, seen, timeout_ns < 0 ? NULL : &timeout, NULL, 0);
}

void agent_wake(void)
{
    shared->header.wake_word++;
    syscall(SYS_futex, &shared->header.wake_word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static bool is_abandoned(void)
{
    uint64_t heartbeat = shared->header.heartbeat;
    bool in_process_window = capture.options & OPTION_IN_PROCESS && shared->header.state == STATE_RECORDING;
    if (heartbeat != capture.heartbeat || in_process_window) {
        capture.heartbeat = heartbeat;
        capture.heartbeat_at = monotonic_ns();
    }
    capture.collector_lost |= monotonic_ns() - capture.heartbeat_at > HEARTBEAT_TIMEOUT;
    return shared->header.release == capture.number || capture.collector_lost;
}

static bool must_leave_cupti(void)
{
    return exiting || other_profilers_waiting();
}

bool agent_is_this_thread(void)
{
    return pthread_self() == agent_thread;
}

void agent_wait_until_out_of_cupti(int64_t timeout_ns)
{
    if (getpid() != owner_pid)
        return;
    agent_wake();
    for (int64_t deadline = monotonic_ns() + timeout_ns; in_cupti && monotonic_ns() < deadline;)
        usleep(1000);
}

/* exit() tears CUDA down, and a CUPTI call still running then would crash the job. */
static void leave_cupti_at_exit(void)
{
    if (atomic_exchange(&exiting, true))
        return;
    graph_lines_disable();
    agent_wait_until_out_of_cupti(EXIT_TIMEOUT);
}

void agent_register_exit_handler(bool *registered)
{
    if (!*registered && !exiting)
        *registered = atexit(leave_cupti_at_exit) == 0;
}

static bool window_may_continue(void)
{
    return !must_leave_cupti() && !activity_was_taken_over() && !first_graph_came()
        && shared->header.stop != capture.number && !is_abandoned();
}

static bool should_abort_check(void)
{
    return must_leave_cupti() || is_abandoned();
}

/* A window from the start opens on one of the job's threads, and maybe before PyTorch is loaded. */
static void hook_late_pytorch(void)
{
    if (capture.options & OPTION_FROM_START && !exiting)
        session_hook_pytorch(shared);
}

static int64_t earlier(int64_t one, int64_t other)
{
    return one < other ? one : other;
}

/* Returns true if a backlog has ended the window early. */
static bool wait_for_window_end(void)
{
    uint64_t requested = shared->header.duration_ns;
    int64_t began = monotonic_ns(), planned_end = began + (requested < MAX_WINDOW ? (int64_t)requested : MAX_WINDOW);
    planned_end = capture.options & OPTION_IN_PROCESS ? INT64_MAX : planned_end;
    for (int64_t next_flush = began + FIRST_FLUSH_DELAY;;) {
        uint32_t wake_word = shared->header.wake_word;
        gate_serve_command();
        int64_t next_sample = capture.options & OPTION_STACKS ? sampler_run() : INT64_MAX;
        int64_t time = monotonic_ns(), end = shared->header.hold_open ? began + MAX_WINDOW : planned_end;
        if (time >= end || iterations_are_over() || !window_may_continue())
            return false;
        if (time >= next_flush || buffers_have_backlog()) {
            session_flush();
            if (buffers_have_backlog())
                return true;
            hook_late_pytorch();
            next_flush = monotonic_ns() + FLUSH_PERIOD;
        } else if (time < next_sample) {
            wait_for_wake(wake_word, earlier(end, earlier(next_flush, next_sample)) - time);
        }
    }
}

/* Kernels launched in the window may still be queued. Synchronising would stall the job,
 * so poll: briefly if some records have arrived or nobody will read them, and longest for a last iteration, or
 * where unfinished work would prevent a detach or begin a leak. */
static void wait_for_queued_kernels(void)
{
    bool must_finish = capture.options & OPTION_MUST_DETACH
        || (pool_is_at_risk(&shared->header) && !session_is_tracing() && !activity_was_taken_over());
    for (int64_t start = monotonic_ns();; wait_for_wake(shared->header.wake_word, 5 * MS)) {
        session_flush();
        bool brief = recorder_has_records() || must_leave_cupti() || is_abandoned();
        int64_t timeout = brief ? SHORT_QUEUE_TIMEOUT : LONG_QUEUE_TIMEOUT;
        if ((iterations_are_over() && !should_abort_check()) || (must_finish && !must_leave_cupti()))
            timeout = LONGEST_QUEUE_TIMEOUT;
        if (!buffers_are_pending() || monotonic_ns() - start > timeout
            || (session_is_tracing() && buffers_have_backlog()))
            return;
    }
}

static enum outcome interruption_outcome(void)
{
    return exiting ? OUTCOME_JOB_EXITING
        : other_profilers_waiting() || activity_was_taken_over() ? OUTCOME_YIELDED : OUTCOME_OK;
}

static void begin_capture(uint32_t number)
{
    struct shm_header *header = &shared->header;
    capture.number = number, capture.options = header->options;
    capture.heartbeat = header->heartbeat, capture.heartbeat_at = monotonic_ns(), capture.collector_lost = false;
    header->head = header->window_start = header->window_end = 0;
    if (!(capture.options & OPTION_SUBSCRIBE_ONLY)) /* else keep them: the next window asks what was unfinished */
        header->dropped = header->unfinished = 0;
    header->state = STATE_PREPARING;
    header->current_request = number;

    in_cupti = true;
    capture.outcome = interruption_outcome();
    static bool registered_before_check;
    if (!(capture.options & OPTION_FROM_START))
        agent_register_exit_handler(&registered_before_check);
    graph_lines_suspend();
    if (capture.outcome == OUTCOME_OK)
        capture.outcome = session_subscribe(shared, should_abort_check);
    capture.outcome = exiting ? OUTCOME_JOB_EXITING : capture.outcome;
    static bool registered;
    if (capture.outcome == OUTCOME_OK)
        agent_register_exit_handler(&registered);
    if (capture.outcome == OUTCOME_OK && capture.options & OPTION_COUNTERS)
        session_start_counters(shared, capture.options & OPTION_FROM_START);
    if (capture.outcome == OUTCOME_OK && !(capture.options & OPTION_SUBSCRIBE_ONLY))
        capture.outcome = session_open_window(shared, capture.options & OPTION_RECORD_CALLS);
}

static void record_window(void)
{
    shared->header.state = STATE_RECORDING;
    while (capture.options & OPTION_FROM_START && !recorder_work_started() && window_may_continue()) {
        uint32_t wake_word = shared->header.wake_word;
        gate_serve_command();
        wait_for_wake(wake_word, 5 * MS);
    }
    static bool registered;
    agent_register_exit_handler(&registered);
    driver_list_devices(&shared->header);
    hook_late_pytorch();

    bool had_backlog = wait_for_window_end();
    session_end_window(shared, should_abort_check);
    capture.outcome = interruption_outcome();
    if (capture.outcome == OUTCOME_OK && first_graph_came())
        capture.outcome = OUTCOME_FIRST_GRAPH;
    if (capture.outcome == OUTCOME_OK && had_backlog)
        capture.outcome = OUTCOME_BACKLOG;
    shared->header.state = STATE_FLUSHING;
    wait_for_queued_kernels();
    session_close_window(&shared->header);
}

static void leave_cupti(void)
{
    bool left = session_unsubscribe(shared, must_leave_cupti);
    if (shared->header.stay_attached_reason)
        prctl(PR_SET_NAME, ATTACHED_THREAD_NAME);
    in_cupti = !left;
}

/* Runs the rest of a capture, until it is released or the next request arrives. */
static void finish_capture(void)
{
    struct shm_header *header = &shared->header;
    if (capture.outcome == OUTCOME_OK && !(capture.options & OPTION_SUBSCRIBE_ONLY))
        record_window();
    if (capture.outcome != OUTCOME_OK || !(capture.options & OPTION_KEEP_SUBSCRIBED))
        leave_cupti();
    header->outcome = capture.outcome;
    if (!capture.collector_lost)
        header->state = STATE_DONE;

    for (uint32_t wake_word = header->wake_word; !is_abandoned(); wake_word = header->wake_word) {
        if (in_cupti && must_leave_cupti())
            leave_cupti();
        if (in_cupti) {
            other_profilers_hook();
            session_limit_memory(header);
        }
        gate_serve_command();
        if (header->request != capture.number)
            return;
        wait_for_wake(wake_word, 250 * MS);
    }
    leave_cupti();
    /* The state changes first, so that a late reader knows not to trust what it read. */
    header->state = STATE_FREEING;
    size_t kept = (entries_kept_bytes() + SHM_HEADER_BYTES - 1) / SHM_HEADER_BYTES * SHM_HEADER_BYTES;
    madvise(shared->entries + kept, sizeof *shared - SHM_HEADER_BYTES - kept, MADV_REMOVE);
    graph_lines_resume();
    header->state = STATE_IDLE;
}

/* Not inside cuInit, which PyTorch may call while it is being loaded. */
static void look_for_pytorch(void)
{
    in_cupti = true; /* so that an exit waits */
    bool is_done = exiting || step_time_start(&shared->header) || step_time_delay >= LAST_PYTORCH_SEARCH;
    in_cupti = false;
    step_time_delay = is_done ? 0 : 2 * step_time_delay;
}

static void *run_agent_thread(void *unused)
{
    prctl(PR_SET_NAME, AGENT_THREAD_NAME); /* pthread_setname_np in the creator needs a writable /proc */
    agent_thread = pthread_self();
    for (uint32_t wake_word = shared->header.wake_word; !serving_started; wake_word = shared->header.wake_word)
        wait_for_wake(wake_word, 5 * MS);
    if (capture.number)
        finish_capture();
    for (;;) {
        uint32_t wake_word = shared->header.wake_word, number = shared->header.request;
        if (number == capture.number) {
            wait_for_wake(wake_word, in_cupti ? UNSUBSCRIBE_RETRY_PERIOD : step_time_delay ? step_time_delay : -1);
            if (in_cupti)
                leave_cupti();
            else if (step_time_delay && shared->header.wake_word == wake_word)
                look_for_pytorch();
        } else {
            begin_capture(number);
            finish_capture();
        }
    }
    return unused;
}

/* A new thread inherits the mask, and neither ours nor CUPTI's may take the job's signals. */
static sigset_t block_signals(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

bool agent_create(struct shared_memory *shm)
{
    shared = shm;
    owner_pid = getpid();
    capture.number = 0;
    serving_started = exiting = in_cupti = false; /* this may be a forked child */

    pthread_t thread;
    sigset_t before = block_signals();
    int error = pthread_create(&thread, NULL, run_agent_thread, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return false;
    pthread_setname_np(thread, AGENT_THREAD_NAME); /* at once, for a second agent to see */
    pthread_detach(thread);
    return true;
}

void agent_begin_on_this_thread(int64_t timeout_ns)
{
    for (int64_t deadline = monotonic_ns() + timeout_ns; !shared->header.request; usleep(1000))
        if (monotonic_ns() > deadline)
            return;
    sigset_t before = block_signals();
    begin_capture(shared->header.request);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void agent_time_steps(void)
{
    step_time_delay = FIRST_PYTORCH_SEARCH;
}

void agent_start_serving(void)
{
    atexit(leave_cupti_at_exit);
    serving_started = true;
    agent_wake();
}
