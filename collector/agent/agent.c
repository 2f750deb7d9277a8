/* The agent's thread: it sleeps until a collector rings, and runs one capture at a time.
 *
 * This code lives in somebody's job. It prints nothing, takes no signal and
 * trusts the collector with nothing that could make it wait for ever. */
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

#include "activity.h"
#include "clock.h"
#include "counting.h"
#include "cupti.h"
#include "driver.h"
#include "records.h"
#include "rivals.h"
#include "threads.h"

#define LONGEST_WINDOW (60000 * MS)
#define FIRST_FLUSH (20 * MS)
#define FLUSH_PERIOD (250 * MS)
#define SHORT_GRACE (300 * MS)
#define LONG_GRACE (1500 * MS)
#define SILENCE (5000 * MS)
#define EXIT_WAIT (3000 * MS)
#define LEAVE_RETRY (250 * MS)

static struct link *shared;
static _Atomic pid_t owner;
static _Atomic pthread_t agent_thread;
static _Atomic bool going, exiting, in_cupti;

static struct {
    uint32_t number, options;
    uint64_t pulse;
    int64_t heard;
    bool deserted; /* for good: a collector that wakes up must not take a cut window for a whole one */
    enum link_outcome outcome;
} capture;

/* Sleep until the bell differs from `seen`, or for `ns` if that is not negative. */
static void doze(uint32_t seen, int64_t ns)
{
    struct timespec limit = { ns / (1000 * MS), ns % (1000 * MS) };
    syscall(SYS_futex, &shared->header.bell, FUTEX_WAIT, seen, ns < 0 ? NULL : &limit, NULL, 0);
}

static void ring(void)
{
    shared->header.bell++;
    syscall(SYS_futex, &shared->header.bell, FUTEX_WAKE, 1, NULL, NULL, 0);
}

static bool abandoned(void)
{
    uint64_t pulse = shared->header.pulse;
    bool own_window = capture.options & OPTION_OWN && shared->header.state == STATE_RECORDING;
    if (pulse != capture.pulse || own_window) {
        capture.pulse = pulse;
        capture.heard = steady_time();
    }
    capture.deserted |= steady_time() - capture.heard > SILENCE;
    return shared->header.release == capture.number || capture.deserted;
}

static bool wanted_out(void)
{
    return exiting || rivals_waiting();
}

bool agent_is_this_thread(void)
{
    return pthread_self() == agent_thread;
}

void agent_wait_until_out(int64_t ns)
{
    if (getpid() != owner)
        return;
    ring();
    for (int64_t deadline = steady_time() + ns; in_cupti && steady_time() < deadline;)
        usleep(1000);
}

/* exit() tears CUDA down, and a CUPTI call still running then would crash the job. */
static void leave_before_exit(void)
{
    if (!atomic_exchange(&exiting, true))
        agent_wait_until_out(EXIT_WAIT);
}

void agent_hook_exit(bool *hooked)
{
    if (!*hooked && !exiting)
        *hooked = atexit(leave_before_exit) == 0;
}

static bool window_may_go_on(void)
{
    return !wanted_out() && !activity_was_lost() && shared->header.stop != capture.number && !abandoned();
}

static bool check_is_pointless(void)
{
    return wanted_out() || abandoned();
}

static void wait_out_window(void)
{
    uint64_t asked = shared->header.duration_ns;
    int64_t end = steady_time() + (asked < LONGEST_WINDOW ? (int64_t)asked : LONGEST_WINDOW);
    end = capture.options & OPTION_OWN ? INT64_MAX : end;
    for (int64_t flush = steady_time() + FIRST_FLUSH;;) {
        uint32_t bell = shared->header.bell;
        counting_serve();
        int64_t time = steady_time();
        if (time >= end || !window_may_go_on())
            return;
        if (time >= flush) {
            cupti_flush();
            flush = steady_time() + FLUSH_PERIOD;
        } else {
            doze(bell, (end < flush ? end : flush) - time);
        }
    }
}

/* Kernels launched in the window may still be queued. Synchronising would stall the job,
 * so poll: briefly if there is something to show or nobody to show it to, else longer. */
static void wait_for_queued_kernels(void)
{
    for (int64_t start = steady_time();; doze(shared->header.bell, 5 * MS)) {
        cupti_flush();
        bool brief = records_arrived() || wanted_out() || abandoned();
        if (!records_awaited() || steady_time() - start > (brief ? SHORT_GRACE : LONG_GRACE))
            return;
    }
}

static enum link_outcome interruption(void)
{
    return exiting ? OUTCOME_JOB_EXITING : rivals_waiting() || activity_was_lost() ? OUTCOME_YIELDED : OUTCOME_OK;
}

static void begin(uint32_t number)
{
    struct link_header *header = &shared->header;
    capture.number = number, capture.options = header->options;
    capture.pulse = header->pulse, capture.heard = steady_time(), capture.deserted = false;
    header->head = header->window_start = header->window_end = 0;
    if (!(capture.options & OPTION_JOIN_ONLY)) /* the next window needs to know of leftovers */
        header->dropped = header->unfinished = 0;
    header->state = STATE_PREPARING;
    header->serving = number;

    in_cupti = true;
    capture.outcome = interruption();
    static bool hooked_before_check;
    if (!(capture.options & OPTION_FROM_START))
        agent_hook_exit(&hooked_before_check);
    if (capture.outcome == OUTCOME_OK)
        capture.outcome = cupti_join(shared, check_is_pointless);
    capture.outcome = exiting ? OUTCOME_JOB_EXITING : capture.outcome;
    static bool hooked;
    if (capture.outcome == OUTCOME_OK)
        agent_hook_exit(&hooked);
    if (capture.outcome == OUTCOME_OK && capture.options & OPTION_COUNT)
        cupti_count(shared, capture.options & OPTION_FROM_START);
    if (capture.outcome == OUTCOME_OK && !(capture.options & OPTION_JOIN_ONLY))
        capture.outcome = cupti_open_window(shared, capture.options & OPTION_CALLS);
}

static void record(void)
{
    shared->header.state = STATE_RECORDING;
    while (capture.options & OPTION_FROM_START && !records_started() && window_may_go_on()) {
        uint32_t bell = shared->header.bell;
        counting_serve();
        doze(bell, 5 * MS);
    }
    static bool hooked;
    agent_hook_exit(&hooked);
    driver_list_devices(&shared->header);

    wait_out_window();
    cupti_end_window(shared, check_is_pointless);
    capture.outcome = interruption();
    shared->header.state = STATE_FLUSHING;
    wait_for_queued_kernels();
    cupti_close_window();
}

static void leave(void)
{
    bool left = cupti_leave(shared, wanted_out);
    if (shared->header.residue)
        prctl(PR_SET_NAME, ATTACHED_THREAD);
    in_cupti = !left;
}

/* The rest of a capture, up to its release or to the request that follows on from it. */
static void finish(void)
{
    struct link_header *header = &shared->header;
    if (capture.outcome == OUTCOME_OK && !(capture.options & OPTION_JOIN_ONLY))
        record();
    if (capture.outcome != OUTCOME_OK || !(capture.options & OPTION_KEEP))
        leave();
    header->outcome = capture.outcome;
    if (!capture.deserted)
        header->state = STATE_DONE;

    for (uint32_t bell = header->bell; !abandoned(); bell = header->bell) {
        if (in_cupti && wanted_out())
            leave();
        if (in_cupti)
            rivals_watch();
        counting_serve();
        if (header->request != capture.number)
            return;
        doze(bell, 250 * MS);
    }
    leave();
    /* The state changes first, so that a late reader knows not to trust what it read. */
    header->state = STATE_FREEING;
    madvise(shared->names, sizeof *shared - LINK_HEADER_BYTES, MADV_REMOVE);
    header->state = STATE_IDLE;
}

static void *run(void *unused)
{
    prctl(PR_SET_NAME, AGENT_THREAD); /* its creator's naming of it needs a writable /proc */
    agent_thread = pthread_self();
    for (uint32_t bell = shared->header.bell; !going; bell = shared->header.bell)
        doze(bell, 5 * MS);
    if (capture.number)
        finish();
    for (;;) {
        uint32_t bell = shared->header.bell, number = shared->header.request;
        if (number == capture.number) {
            doze(bell, in_cupti ? LEAVE_RETRY : -1);
            if (in_cupti)
                leave();
        } else {
            begin(number);
            finish();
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

bool agent_create(struct link *link)
{
    shared = link;
    owner = getpid();
    capture.number = 0;
    going = exiting = in_cupti = false; /* this may be a forked child */

    pthread_t thread;
    sigset_t before = block_signals();
    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return false;
    pthread_setname_np(thread, AGENT_THREAD); /* at once, for a second agent to see */
    pthread_detach(thread);
    return true;
}

void agent_begin_here(int64_t ns)
{
    for (int64_t deadline = steady_time() + ns; !shared->header.request; usleep(1000))
        if (steady_time() > deadline)
            return;
    sigset_t before = block_signals();
    begin(shared->header.request);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void agent_go(void)
{
    atexit(leave_before_exit);
    going = true;
    ring();
}
