/* Asks PyTorch's profiler, Kineto, whether a profile is under way. */
#pragma once

enum kineto_state {
    KINETO_ABSENT, /* not loaded, never started, or of a layout that we do not know */
    KINETO_IDLE,
    KINETO_ACTIVE, /* from a profile's warm-up until its records have been read */
};

/* Returns the state of the Kineto in this process. */
enum kineto_state kineto_state(void);
