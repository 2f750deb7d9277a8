/* Maps each buffer when it is first needed, and for good: a late write by CUPTI must not fault. */
#define _GNU_SOURCE
#include "buffers.h"

#include <stdatomic.h>

#include "../core/agent.h"
#include "../core/pages.h"

#define BACKLOG_BUFFERS 256u
#define MAX_BUFFERS 4096u

static uint8_t *_Atomic buffers[MAX_BUFFERS];
static _Atomic bool is_taken[MAX_BUFFERS];
static _Atomic unsigned lent_count;

bool buffers_prepare(void)
{
    if (!buffers[0])
        buffers[0] = pages_reserve(BUFFER_BYTES);
    return buffers[0];
}

uint8_t *buffers_lend(void)
{
    for (size_t index = 0; index < MAX_BUFFERS; index++) {
        if (atomic_exchange(&is_taken[index], true))
            continue;
        if (!buffers[index] && !(buffers[index] = pages_reserve(BUFFER_BYTES))) {
            is_taken[index] = false;
            return NULL;
        }
        if (++lent_count == BACKLOG_BUFFERS)
            agent_wake();
        return buffers[index];
    }
    return NULL;
}

static size_t index_of(const uint8_t *buffer)
{
    size_t index = 0;
    while (index < MAX_BUFFERS && buffers[index] != buffer)
        index++;
    return index;
}

bool buffers_include(const uint8_t *buffer)
{
    return buffer && index_of(buffer) < MAX_BUFFERS;
}

void buffers_take_back(const uint8_t *buffer)
{
    if (atomic_exchange(&is_taken[index_of(buffer)], false))
        lent_count--;
}

void buffers_release(void)
{
    for (size_t index = 0; index < MAX_BUFFERS; index++) {
        if (buffers[index] && !atomic_exchange(&is_taken[index], true)) {
            madvise(buffers[index], BUFFER_BYTES, MADV_DONTNEED);
            is_taken[index] = false;
        }
    }
}

bool buffers_are_pending(void)
{
    return lent_count > 0;
}

bool buffers_have_backlog(void)
{
    return lent_count >= BACKLOG_BUFFERS;
}
