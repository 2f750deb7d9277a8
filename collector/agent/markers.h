/* Markers in the work of one GPU's primary context. A marker is reached once all the work that was
 * launched before it has ended. Neither placing nor polling one holds the job up.
 *
 * Placing one spoils any graph that a stream of the context is capturing just then. */
#ifndef GPUTOP_MARKERS_H
#define GPUTOP_MARKERS_H

#include <stdbool.h>

#define MAX_MARKERS 32u

struct markers {
    int device;
    void *context;
    void *events[MAX_MARKERS];
    unsigned placed, reached;
};

/* False if the GPU of this number has no primary context. After true, call markers_close. */
bool markers_open(struct markers *markers, unsigned ordinal);
void markers_close(struct markers *markers);

/* Before CUDA 12.5 a marker is a thread, which spins until the marker is reached. */
bool markers_need_thread(void);
/* Whether the caller is one of those threads. */
bool markers_is_this_thread(void);
/* False if the driver refused. With too many under way, it does nothing. */
bool markers_place(struct markers *markers);
/* Whether any was reached since the last call. */
bool markers_poll(struct markers *markers);

#endif
