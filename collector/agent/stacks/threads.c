/* Uses a pthread key. Loading a library with thread-local variables can slow every other one's, before glibc 2.39. */
#define _GNU_SOURCE
#include "threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../cupti/cupti_abi.h"
#include "../cupti/loader.h"

static pthread_key_t key;
static _Atomic uint32_t window;

bool threads_open(void)
{
    return (window || pthread_key_create(&key, free) == 0) && ++window;
}

struct thread *threads_existing(void)
{
    return window ? pthread_getspecific(key) : NULL;
}

struct thread *threads_current(void)
{
    struct thread *thread = threads_existing();
    if (!thread && (thread = calloc(1, sizeof *thread)) && pthread_setspecific(key, thread) != 0)
        return free(thread), NULL;
    if (thread && thread->window != window) {
        threads_leave_scopes(thread, 0);
        *thread = (struct thread){ .window = window, .id = (uint32_t)syscall(SYS_gettid) };
        thread->is_main = thread->id == (uint32_t)getpid();
    }
    return thread;
}

void threads_leave_scopes(struct thread *thread, uint32_t depth)
{
    for (uint64_t popped; thread->depth > depth;)
        if (thread->scopes[--thread->depth].was_pushed)
            cupti.cuptiActivityPopExternalCorrelationId(ABI_EXTERNAL_KIND, &popped);
}
