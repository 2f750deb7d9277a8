/* Places markers in the work of one GPU's primary context. A marker is reached once all the work that was launched
 * before it has ended. Neither placing nor polling one blocks the job.
 *
 * Placing one invalidates any graph that a stream of the context is capturing at that moment. */
#pragma once

#include <stdbool.h>

#define MAX_MARKERS 32u

struct markers {
    int device;
    void *context;
    void *events[MAX_MARKERS];
    unsigned placed, reached;
};

/* Retains this GPU's primary context, or returns false if it has none. After true, call markers_close. */
bool markers_open(struct markers *markers, unsigned ordinal);
/* Destroys the markers and releases the context. */
void markers_close(struct markers *markers);

/* Returns whether a marker must be a thread that spins until it is reached, as before CUDA 12.5. */
bool markers_need_thread(void);
/* Returns whether the caller is one of those threads. */
bool markers_is_this_thread(void);
/* Places a marker, unless too many are pending. Returns false if the driver refused. */
bool markers_place(struct markers *markers);
/* Returns whether any marker was reached since the last call. */
bool markers_poll(struct markers *markers);
