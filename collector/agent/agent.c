/* The agent's thread: it sleeps until a collector rings, and runs one capture at a time.
 *
 * This code lives in somebody's job. It prints nothing, takes no signal and
 * trusts the collector with nothing that could make it wait for ever. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cupti.h"
#include "records.h"

#ifndef F_ADD_SEALS /* glibc before 2.27 */
#define F_ADD_SEALS 1033
#define F_SEAL_SEAL 1
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4
#endif

#define MS 1000000LL
#define LONGEST_WINDOW (60000 * MS)
#define FLUSH_PERIOD (250 * MS)
#define SHORT_GRACE (300 * MS)
#define LONG_GRACE (3000 * MS)
#define SILENCE (5000 * MS)
#define EXIT_WAIT (3000 * MS)

static struct link *shared;
static pid_t owner;
static _Atomic bool exiting, in_cupti;

struct capture {
    uint32_t number;
    uint64_t pulse;
    int64_t heard;
};

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 * MS + time.tv_nsec;
}

/* Sleep until the bell differs from `seen`, or for `ns` if that is not negative. */
static void doze(uint32_t seen, int64_t ns)
{
    struct timespec limit = { ns / (1000 * MS), ns % (1000 * MS) };
    syscall(SYS_futex, &shared->header.bell, FUTEX_WAIT, seen, ns < 0 ? NULL : &limit, NULL, 0);
}

static bool abandoned(struct capture *capture)
{
    uint64_t pulse = shared->header.pulse;
    if (pulse != capture->pulse) {
        capture->pulse = pulse;
        capture->heard = now();
    }
    return shared->header.release == capture->number || now() - capture->heard > SILENCE;
}

/* exit() tears CUDA down, and a CUPTI call still running then would crash the job. */
static void leave_before_exit(void)
{
    if (getpid() != owner)
        return;
    exiting = true;
    shared->header.bell++;
    syscall(SYS_futex, &shared->header.bell, FUTEX_WAKE, 1, NULL, NULL, 0);
    for (int64_t deadline = now() + EXIT_WAIT; in_cupti && now() < deadline;)
        usleep(1000);
}

static void wait_out_window(struct capture *capture)
{
    uint64_t asked = shared->header.duration_ns;
    int64_t end = now() + (asked < LONGEST_WINDOW ? (int64_t)asked : LONGEST_WINDOW);
    int64_t flush = now() + FLUSH_PERIOD;
    for (;;) {
        uint32_t bell = shared->header.bell;
        int64_t time = now();
        if (time >= end || exiting || shared->header.stop == capture->number || abandoned(capture))
            return;
        if (time >= flush) {
            cupti_flush();
            flush = now() + FLUSH_PERIOD;
        } else {
            doze(bell, (end < flush ? end : flush) - time);
        }
    }
}

/* Kernels launched in the window may still be queued. Synchronising would stall
 * the job, so poll: briefly if there is something to show, longer if there is not. */
static void wait_for_queued_kernels(struct capture *capture)
{
    for (int64_t start = now();; doze(shared->header.bell, 10 * MS)) {
        cupti_flush();
        int64_t grace = shared->header.head ? SHORT_GRACE : LONG_GRACE;
        if (!records_awaited() || exiting || abandoned(capture) || now() - start > grace)
            return;
    }
}

static enum link_outcome record(struct capture *capture)
{
    static bool hooked;
    if (exiting)
        return OUTCOME_JOB_EXITING;
    enum link_outcome outcome = cupti_start(shared);
    if (outcome != OUTCOME_OK)
        return outcome;
    /* Exit handlers run newest first, and CUPTI has just added its own. */
    if (!hooked)
        hooked = atexit(leave_before_exit) == 0;

    shared->header.state = STATE_RECORDING;
    wait_out_window(capture);
    cupti_end_window(shared);
    outcome = exiting ? OUTCOME_JOB_EXITING : OUTCOME_OK;
    shared->header.state = STATE_FLUSHING;
    wait_for_queued_kernels(capture);
    cupti_leave();
    return outcome;
}

static void serve(uint32_t number)
{
    struct link_header *header = &shared->header;
    struct capture capture = { number, header->pulse, now() };
    header->head = header->names_size = 0;
    header->window_start = header->window_end = header->dropped = header->unfinished = 0;
    header->state = STATE_PREPARING;
    header->serving = number;

    in_cupti = true;
    header->outcome = record(&capture);
    header->state = STATE_DONE;
    in_cupti = false;

    for (uint32_t bell = header->bell; !abandoned(&capture); bell = header->bell)
        doze(bell, 250 * MS);
    /* The state changes first, so that a late reader knows not to trust what it read. */
    header->state = STATE_IDLE;
    madvise(shared->names, sizeof shared->names + sizeof shared->ring, MADV_REMOVE);
}

static void *run(void *unused)
{
    prctl(PR_SET_NAME, "gputop-agent");
    for (uint32_t served = 0;;) {
        uint32_t bell = shared->header.bell, number = shared->header.request;
        if (number == served)
            doze(bell, -1);
        else
            serve(served = number);
    }
    return unused;
}

static int create_link(void)
{
    /* Growing a file past this limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof *shared)
        return -1;
    int fd = (int)syscall(SYS_memfd_create, LINK_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;
    /* Sealed, so that nobody can shrink the file under the job's mapping. */
    if (ftruncate(fd, sizeof *shared) == 0
        && fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW) == 0) {
        void *memory = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (memory != MAP_FAILED) {
            shared = memory;
            return fd;
        }
    }
    close(fd);
    return -1;
}

/* This runs on a thread borrowed from the CUDA driver, so it calls nothing of CUDA's. */
__attribute__((constructor)) static void start(void)
{
    int fd = create_link();
    if (fd < 0)
        return;
    owner = getpid();

    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        munmap(shared, sizeof *shared);
        close(fd);
        return;
    }
    pthread_detach(thread);
    atexit(leave_before_exit);
    shared->header.version = LINK_VERSION;
    shared->header.pid = (uint32_t)owner;
    shared->header.magic = LINK_MAGIC;
}
