/* Callbacks on single driver calls. They record launches, copies and waits, notice graphs,
 * pass launches on to be counted, and give the only place from which CUPTI may be finalized. */
#ifndef GPUTOP_CALLS_H
#define GPUTOP_CALLS_H

#include <stdbool.h>
#include <stdint.h>

enum call_role {
    CALLS_RECORDED = 1,
    CALLS_GRAPH = 2,
    CALLS_STREAM_WAIT = 4,
    CALLS_DEVICE_WAIT = 8,
    CALLS_POLL = 16,
    CALLS_COUNTED = 32, /* must not run beside a launch that is measured; some have one of the rest too */
    CALLS_KERNEL = 64,
    CALLS_GRAPH_BEGIN = 128,
    CALLS_GRAPH_END = 256,
    CALLS_CONTEXT_END = 512,
};

void calls_callback(void *user, uint32_t domain, uint32_t id, const void *data);

/* Before each subscription, whose handle will be at this address. */
void calls_prepare(void *const *subscriber);
/* Follow the calls of exactly these roles. Gives CUPTI's status. */
int calls_follow(unsigned roles);
/* Turn every callback off, waiting for the calls under way until `give_up` says not to. */
void calls_end(bool (*give_up)(void));
bool calls_saw_graph(void);
/* Whether another thread's call called off the last calls_finalize. */
bool calls_saw_crowd(void);

/* Have the next successful wait of these roles finalize CUPTI as it returns, unless a graph is
 * touched first, another thread calls CUDA meanwhile or `give_up` says so. A wait for a stream
 * counts only if it is for `stream`. After true, the subscription is gone. */
bool calls_finalize(unsigned waits, uint32_t stream, bool (*give_up)(void));

#endif
