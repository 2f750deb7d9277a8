/* Defines the counter control block, the part of the shared memory in which a collector asks for hardware counters.
 *
 * The agent lists each kernel that it sees launched. The collector defines sets of metrics, and requests one for a
 * kernel's next launch. The collector mirrors this layout in Python. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define COUNTER_MAX_KERNELS 4096u
#define COUNTER_MAX_SAMPLES 2048u
#define COUNTER_MAX_SETS 64u
#define COUNTER_MAX_SET_METRICS 64u
#define COUNTER_TEXT_BYTES (1u << 20)
#define COUNTER_NAME_BYTES (4u << 20)

/* A command's arguments are NUL-terminated strings in `text`. */
enum counter_command {
    COMMAND_PREPARE, /* for `device`; the argument is the path of a fallback libnvperf_host */
    COMMAND_LIST_METRICS, /* replace the strings with the names of this GPU's metrics */
    COMMAND_COUNT_PASSES, /* count the passes that these metrics need */
    COMMAND_DEFINE_SET, /* the same, and if it is one, keep them as the next set */
    COMMAND_END,
};

/* What to do with a kernel's next launch. MEASURE_FIRST_SET + n measures set n. */
enum measure_request { MEASURE_NONE, MEASURE_SKIP, MEASURE_FIRST_SET };

/* The agent's own error statuses, which share a field with CUPTI's. */
enum { ERROR_OLD_CUPTI = 1001, ERROR_OLD_DRIVER, ERROR_NO_LIBRARY, ERROR_BAD_REQUEST };

/* Why a requested launch was not measured. */
enum skip_reason {
    SKIP_BUDGET_SPENT = 1,
    SKIP_BUSY_GPU = 2,
    SKIP_GRAPH_BUILDING = 4,
    SKIP_UNANSWERED = 8,
    SKIP_UNSUBSCRIBED = 16, /* the agent has left CUPTI, and serves no more commands */
};

struct counter_error {
    char call[60];
    _Atomic uint32_t status;
};

struct counter_kernel {
    _Atomic uint64_t expected_ns; /* how long the collector expects it to run */
    _Atomic uint32_t request; /* a measure_request */
    _Atomic uint32_t launch_period; /* if not 0, only every Nth launch is measured */
    uint32_t name; /* offset into counter_control.names */
    uint32_t device, grid[3], block[3];
};

struct counter_sample {
    uint32_t kernel, set;
    double values[COUNTER_MAX_SET_METRICS]; /* NaN where CUPTI had none */
};

struct counter_control {
    /* Written by the collector. */
    _Atomic uint32_t command_number; /* changed last, after the next four fields and `text` */
    uint32_t command_type, device, string_count;
    uint32_t push_ranges; /* for COMMAND_PREPARE: push and pop a range around each launch call */

    /* Written by the agent. */
    _Atomic uint32_t completed_number;
    uint32_t passes;
    _Atomic uint32_t draining; /* a launch is waiting for the GPU's earlier work */
    struct counter_error command_error; /* from the last command */
    struct counter_error launch_error; /* from a launch; nothing is measured after it */
    char gpu_name[96];
    _Atomic uint64_t held_ns;
    _Atomic uint32_t skip_reasons, kernel_count, sample_count;
    _Atomic uint32_t waiting_kernel; /* 1 + the index of a kernel that awaits a request; the collector clears it */

    struct counter_kernel kernels[COUNTER_MAX_KERNELS];
    struct counter_sample samples[COUNTER_MAX_SAMPLES];
    char text[COUNTER_TEXT_BYTES];
    char names[COUNTER_NAME_BYTES];
};
