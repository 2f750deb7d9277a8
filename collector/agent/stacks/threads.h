/* Keeps what the agent knows of each of the job's threads: the operators that it is inside, and its launches. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_SCOPES 48u

/* The backward node that a thread is working for. */
struct backward_link {
    bool is_backward;
    uint32_t forward; /* the site of its forward operator, if that was seen */
    uint64_t unlinked_node; /* if not, its number, for the collector to find one like it */
    uint64_t forward_thread; /* the id in PyTorch of the thread that ran that operator */
    uintptr_t base_frame; /* Python frames from here outwards were there before it began */
};

/* An operator or a backward node that has begun and not ended. */
struct scope {
    const void *function; /* PyTorch's RecordFunction */
    uint32_t name, inputs;
    uint32_t site; /* only while a graph's lines are recorded */
    uint64_t first_sequence; /* the number of the first autograd node that it may make */
    struct backward_link link;
    bool has_launched, wraps_node, was_pushed;
};

struct thread {
    uint32_t window, id, depth;
    bool is_main;
    uint64_t launches;
    uint64_t launching; /* the tag of the launch that it is inside, or 0 */
    uint64_t torch_id, next_sequence; /* its id in PyTorch, and its next node's number as its last scope ended */
    struct backward_link last_link;
    struct scope scopes[MAX_SCOPES];
};

/* Makes every thread start afresh at its next call. Returns false if threads cannot be told apart. */
bool threads_open(void);
/* Returns this thread's state in the open window, or NULL if there is no memory. */
struct thread *threads_current(void);
/* Returns this thread's state as it is, from whichever window, or NULL if it has none. */
struct thread *threads_existing(void);
/* Leaves scopes until `depth` are left. It may be called with no window open. */
void threads_leave_scopes(struct thread *thread, uint32_t depth);
