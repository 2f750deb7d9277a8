/* Stops launching threads while they are in the agent's code, and lets them go on once Python has ended. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "driver.h"

#ifdef __x86_64__
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.gregs[REG_RIP]
#else
#define PROGRAM_COUNTER(context) (context)->uc_mcontext.pc
#endif

void fake_kernel(const char *name, int ns);

static _Atomic pthread_t newest;
static _Atomic int frozen, finished, thawed;

void launch_until_exit(void)
{
    fake_kernel("daemon", 1);
    newest = pthread_self();
    while (!thawed) /* this launch leaves no record, so the thread never stops with CUPTI's lock */
        driver_capture(&(struct work){ .name = "daemon" });
    finished++;
    for (;;)
        pause();
}

static void freeze_if_in_agent(int number, siginfo_t *details, void *context)
{
    (void)number, (void)details;
    Dl_info place;
    if (thawed) /* a second signal was pending all the while */
        return;
    /* The agent was loaded from a descriptor. */
    if (!dladdr((void *)PROGRAM_COUNTER((ucontext_t *)context), &place) || strncmp(place.dli_fname, "/proc/", 6))
        return;
    frozen++;
    while (!thawed)
        usleep(1000);
}

static void thaw(void)
{
    for (thawed = 1; finished < frozen;)
        usleep(1000);
}

/* Returns once the newest launching thread has stopped. */
void freeze_in_agent(void)
{
    sigaction(SIGUSR1, &(struct sigaction){ .sa_sigaction = freeze_if_in_agent, .sa_flags = SA_SIGINFO }, NULL);
    atexit(thaw);
    while (!newest)
        usleep(1000);
    for (int before = frozen; frozen == before; usleep(200))
        pthread_kill(newest, SIGUSR1);
    newest = 0;
}
