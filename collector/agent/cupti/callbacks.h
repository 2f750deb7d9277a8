/* Handles CUPTI's callbacks on individual driver calls. They record the calls, notice graphs, pass
 * launches to the launch gate, and are the only place from which CUPTI may be finalized. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../core/shared_memory.h"

enum call_role {
    ROLE_RECORDED = 1,
    ROLE_GRAPH = 2,
    ROLE_STREAM_SYNC = 4,
    ROLE_DEVICE_SYNC = 8,
    ROLE_POLL = 16,
    ROLE_GATED = 32, /* must not overlap a measured launch; some also have one of the roles below */
    ROLE_KERNEL = 64,
    ROLE_GRAPH_BEGIN = 128,
    ROLE_GRAPH_END = 256,
    ROLE_CONTEXT_END = 512,
    ROLE_LAUNCH = 1024, /* puts work on the GPU, so its site is wanted */
    ROLE_RESOURCE = 2048, /* allocates or frees memory, or loads code: rare and slow, so recorded with the sites too */
    ROLES_TIMED = ROLE_RECORDED | ROLE_RESOURCE,
};

/* Handles one callback from CUPTI. This is the function given to cuptiSubscribe. */
void callbacks_dispatch(void *user, uint32_t domain, uint32_t id, const void *data);

/* Resets state and assigns roles before each subscription, whose handle will be at this address. */
void callbacks_prepare(void *const *subscriber);
/* Enables callbacks for exactly the calls with these roles. Returns CUPTI's status. */
int callbacks_set_roles(unsigned roles);
/* Disables every callback once no thread is inside its call, or at once when `should_force` is true.
 * Returns false if some are still enabled after the timeout. */
bool callbacks_disable_all(bool (*should_force)(void), int64_t timeout_ns);
/* Returns whether the job has used a CUDA graph during this subscription. */
bool callbacks_saw_graph(void);
/* Returns whether another thread's CUDA call cancelled the last callbacks_finalize_at_sync. */
bool callbacks_saw_concurrent_calls(void);

/* Finalizes CUPTI as the job's next successful call of `sync_roles` returns, unless a graph is used first, another
 * thread calls CUDA meanwhile or `should_abort` is true. A stream synchronisation counts only if it is for
 * `stream`. After it returns true, the subscription is gone. */
bool callbacks_finalize_at_sync(unsigned sync_roles, uint32_t stream, bool (*should_abort)(void));
/* The same after any synchronisation, once a marker shows that all the job's work has ended. It tries again and again. */
bool callbacks_finalize_when_drained(struct shm_header *header, bool (*should_abort)(void));
