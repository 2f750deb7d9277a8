/* The part of the link through which a collector has hardware counters read.
 *
 * The agent lists each kernel that it sees launched. The collector defines sets of metrics, and
 * orders one for a kernel's next launch. gputop/capture/counters/desk.py mirrors this layout. */
#ifndef GPUTOP_DESK_H
#define GPUTOP_DESK_H

#include <stdatomic.h>
#include <stdint.h>

#define DESK_KERNELS 4096u
#define DESK_SAMPLES 2048u
#define DESK_SETS 64u
#define DESK_SET_METRICS 64u
#define DESK_TEXT_BYTES (1u << 20)
#define DESK_NAME_BYTES (4u << 20)

/* `text` holds a verb's words, each ended by a zero byte. */
enum desk_verb {
    VERB_PREPARE, /* for `device`; the word is a libnvperf_host to fall back on */
    VERB_LIST,    /* replace the words with the names of this GPU's metrics */
    VERB_TRY,     /* count the passes that these metrics need */
    VERB_DEFINE,  /* the same, and if it is one, keep them as the next set */
    VERB_END,
};

enum desk_order { ORDER_NONE, ORDER_SKIP, ORDER_FIRST_SET };

/* Beside CUPTI's own statuses. */
enum { FAULT_OLD_CUPTI = 1001, FAULT_OLD_DRIVER, FAULT_NO_LIBRARY, FAULT_BAD_REQUEST };

/* Why a launch that was ordered went unmeasured. */
enum desk_hitch {
    HITCH_SPENT = 1,
    HITCH_BUSY_GPU = 2,
    HITCH_GRAPH_BUILDING = 4,
    HITCH_UNANSWERED = 8,
    HITCH_LEFT = 16, /* the agent has left CUPTI, and serves the desk no more */
};

struct desk_fault {
    char call[60];
    _Atomic uint32_t status;
};

struct desk_kernel {
    _Atomic uint64_t extra_ns; /* how long the collector expects it to run */
    _Atomic uint32_t order;
    _Atomic uint32_t cycle; /* if not 0, only every launch of this many is measured */
    uint32_t name; /* offset into desk.names */
    uint32_t device, grid[3], block[3];
};

struct desk_sample {
    uint32_t kernel, set;
    double values[DESK_SET_METRICS]; /* NaN where CUPTI had none */
};

struct desk {
    /* Written by the collector. */
    _Atomic uint32_t command; /* a new number, after the next four and the text */
    uint32_t verb, device, words;
    uint32_t pushed; /* for VERB_PREPARE: make each range by hand, around the launch call */

    /* Written by the agent. */
    _Atomic uint32_t answered;
    uint32_t passes;
    _Atomic uint32_t draining; /* a launch is waiting for the GPU's earlier work */
    struct desk_fault refusal; /* of that command */
    struct desk_fault trouble; /* in a launch; nothing is measured after it */
    char gpu[96];
    _Atomic uint64_t held_ns;
    _Atomic uint32_t hitches, kernel_count, sample_count;
    _Atomic uint32_t question; /* 1 more than a kernel whose launch waits; the collector clears it */

    struct desk_kernel kernels[DESK_KERNELS];
    struct desk_sample samples[DESK_SAMPLES];
    char text[DESK_TEXT_BYTES];
    char names[DESK_NAME_BYTES];
};

#endif
