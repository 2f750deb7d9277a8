/* Asks PyTorch's profiler, Kineto, whether a profile is under way. */
#ifndef GPUTOP_KINETO_H
#define GPUTOP_KINETO_H

enum kineto_state {
    KINETO_ABSENT, /* not loaded, never started, or of a layout that we do not know */
    KINETO_IDLE,
    KINETO_ACTIVE, /* from a profile's warm-up until its records have been read */
};

enum kineto_state kineto_state(void);

#endif
