/* Defines the memory that the agent shares with a collector.
 *
 * It is one sealed memfd, which a collector opens through /proc/PID/fd. That crosses every namespace, and the agent
 * never reads, writes or waits on its descriptor, so a dead or stalled collector cannot block or signal the job.
 * The collector mirrors this layout in Python; a change needs a new SHM_VERSION.
 *
 * A "window" is the span of time in which a capture records. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "../counters/control_block.h"

#define SHM_MEMFD_NAME "gputop-link"
#define SHM_MAGIC 0x706f74757067ULL /* "gputop" */
#define SHM_VERSION 7u
#define SHM_MAX_DEVICES 64u
#define SHM_ENTRY_BYTES (16u << 20)
#define SHM_RING_RECORDS (1u << 19)
#define SHM_NONE 0u /* in place of an entry's id, which is its offset in shared_memory.entries */
#define SHM_HEADER_BYTES 65536 /* the largest page size, so that the rest can be freed alone */

enum capture_state { STATE_IDLE, STATE_PREPARING, STATE_RECORDING, STATE_FLUSHING, STATE_DONE, STATE_FREEING };

enum outcome {
    OUTCOME_OK,
    OUTCOME_NO_CUPTI,
    OUTCOME_OLD_CUPTI,
    OUTCOME_PROFILER_BUSY,
    OUTCOME_CUPTI_ERROR,
    OUTCOME_JOB_EXITING,
    OUTCOME_NO_MEMORY,
    OUTCOME_YIELDED, /* the window was cut short for the job's own profiler */
    OUTCOME_NOT_DRAINED,
    OUTCOME_LONG_STEPS, /* work ends, but so slowly that it may have been waiting for the job */
    OUTCOME_DRAIN_UNKNOWN,
    OUTCOME_UNKNOWN_CUPTI,
    OUTCOME_GRAPHS_OLD_CUPTI,
    OUTCOME_FIRST_GRAPH, /* the window was cut short, as an old CUPTI must stop before the job makes one */
    OUTCOME_WOULD_STAY, /* with OPTION_MUST_DETACH: nothing was attached, and `detail` says why */
    OUTCOME_LEAK_LIMIT, /* see buffer_pool.h */
    OUTCOME_BACKLOG, /* the window was cut short, as CUPTI held too many buffers; see buffers.h */
};

enum capture_option {
    OPTION_RECORD_CALLS = 1, /* record calls that launch, copy, synchronise, allocate or load code */
    OPTION_KEEP_SUBSCRIBED = 2, /* stay subscribed for the next request, until released */
    OPTION_SUBSCRIBE_ONLY = 4, /* subscribe, but open no window */
    OPTION_FROM_START = 8, /* the duration counts from the first GPU work */
    OPTION_COUNTERS = 16, /* serve the counter control block until the subscription ends */
    OPTION_IN_PROCESS = 32, /* the collector is this process: no window limit or heartbeat */
    OPTION_BORROW = 64, /* if an idle Kineto holds the subscription, record without one */
    OPTION_STACKS = 128, /* record where launches come from, PyTorch's ranges, and samples */
    OPTION_SHAPES = 256, /* with stacks, record operators' inputs too */
    OPTION_MUST_DETACH = 512, /* refuse a job in which CUPTI could stay, and wait longer for the time to detach */
};

/* Why some stacks, operators or shapes are missing. */
enum stack_note {
    NOTE_UNKNOWN_PYTHON = 1,
    NOTE_MEMORY_CLOSED = 2, /* the process cannot open its own /proc/self/mem */
    NOTE_NO_UNWINDER = 4,
    NOTE_UNKNOWN_TORCH = 8,
    NOTE_NO_SHAPES = 16,
    NOTE_FULL = 32,
    NOTE_REPEATED_IDS = 64,
};

/* What the hook on PyTorch has seen in a window. */
enum training_sign { SIGN_HOOKED = 1, SIGN_FORWARD = 2, SIGN_BACKWARD = 4 };

/* What NVML says of one of the job's GPUs. */
enum gpu_load_bits {
    LOAD_PERCENT_MASK = 127, /* upper bound on the percentage of time that the job has work on it */
    LOAD_UNKNOWN = 100,
    LOAD_LOW_ACTIVITY = 128, /* hardly any memory traffic or power, as under a kernel that only waits */
    LOAD_SHARED = 256, /* another process is running kernels on it */
    LOAD_HAS_JOB = 512, /* the job is among its processes */
    LOAD_JOB_ONLY = 1024, /* the percentage is known to be all the job's own */
};

/* Why CUPTI was left attached; see try_finalize. The first reason stands for the rest of the job's life. */
enum stay_attached_reason {
    STAY_NONE,
    STAY_GRAPHS,
    STAY_UNFINISHED, /* kernels were still running */
    STAY_IDLE, /* no kernel was seen */
    STAY_NO_SYNC_POINT, /* the job did not synchronise in time */
    STAY_MULTIPLE_CONTEXTS,
    STAY_OTHER_TOOL,
    STAY_OLD_CUPTI,
    STAY_FINALIZE_LIMIT,
    STAY_FROM_START,
    STAY_ERROR,
    STAY_CONCURRENT_CALLS,
    STAY_COUNTERS,
    STAY_BORROWED,
    STAY_TRACING, /* an old CUPTI could not be stopped, as the job had begun to use graphs */
};

/* Times are CLOCK_REALTIME. From KIND_CALL on, records are the host's, and `stream` is the thread.
 * A range's `context` is its NVTX domain, and its `node` is its id, or 0 if it was pushed.
 * A backward node has its thread and number in `node`, its pass in `graph`, and its forward operator's `site`. */
enum record_kind {
    KIND_KERNEL,
    KIND_COPY,
    KIND_MEMSET,
    KIND_CALL,
    KIND_RANGE_BEGIN,
    KIND_RANGE_END,
    KIND_SAMPLE,
    KIND_NODE,
};

struct shm_record {
    uint64_t start, end, bytes, node;
    uint32_t name; /* an entry */
    uint32_t device, context, stream, correlation, graph;
    uint32_t grid[3], block[3];
    uint32_t shared; /* bytes of shared memory, static and dynamic */
    uint16_t registers;
    uint8_t kind, direction, source, destination;
    uint8_t is_later_launch; /* its operator has launched before in the same call */
    uint8_t is_collecting_garbage; /* of a sample */
    uint32_t site; /* an entry */
};

/* An entry is a string, one of these two, or a list: a count of 64-bit words, and those words. */
struct shm_frame {
    uint32_t function, file, module; /* strings */
    uint32_t line;
};

struct shm_site {
    uint64_t unlinked_node; /* the `node` of the backward node that it is in, if that has no `forward` */
    uint32_t forward; /* a site, whose frames lie outside these */
    uint32_t frames; /* a list of frames, the innermost first */
    uint32_t native, kernel; /* a list as native_frames.h describes it, and the name of what was launched */
    uint32_t operator_name, inputs;
    uint64_t is_backward;
};

/* In a list of inputs, each has a word with its kind, its count << 8 and its type << 16, and then that many more. */
enum input_kind { INPUT_OTHER, INPUT_TENSOR, INPUT_NUMBER, INPUT_LIST };

struct shm_header {
    /* These three never move, so that a collector can recognise and refuse another version. */
    _Atomic uint64_t magic;
    uint32_t version;
    uint32_t pid;

    /* Written by the job's own threads, under `gputop run`: the mean time of the latest steps, and their end. */
    _Atomic uint64_t step_ns, step_ended;

    /* Written by the collector. Each capture is identified by a number. */
    _Atomic uint32_t wake_word; /* a futex, changed after any of the next three */
    _Atomic uint32_t request; /* start this capture */
    _Atomic uint32_t stop; /* end this capture's window now */
    _Atomic uint32_t release; /* nobody will read this capture any more */
    _Atomic uint64_t heartbeat; /* changes for as long as the collector reads */
    _Atomic uint64_t tail; /* records read from the ring */
    uint64_t duration_ns;
    char cupti_path[4096]; /* loaded only if the job has no CUPTI of its own */
    uint64_t max_hold_ns; /* how long reading counters may stall the job in total */
    uint32_t options;
    uint32_t cupti_bytes; /* if not 0, the ring holds a CUPTI to load in place of cupti_path */
    _Atomic uint32_t loads[SHM_MAX_DEVICES]; /* gpu_load_bits */
    _Atomic uint32_t loads_ready, job_age_s;
    _Atomic uint32_t hold_open; /* while this is set, the window outlasts its duration */
    uint32_t iterations; /* if not 0, keep only this many whole ones, and then end the window */

    /* Written by the agent. */
    _Atomic uint32_t current_request;
    _Atomic uint32_t state;
    _Atomic uint64_t head; /* records written to the ring */
    uint64_t window_start, window_end;
    uint64_t dropped, unfinished; /* records lost for lack of room; those of work that had not ended */
    uint64_t primary_contexts; /* a bit for each device that has one */
    uint32_t outcome, cupti_status, cupti_version, device_count;
    uint8_t device_uuids[SHM_MAX_DEVICES][16];
    char detail[256];
    _Atomic uint32_t stay_attached_reason;
    _Atomic uint32_t checking_drain; /* set during drain_check; the collector keeps `loads` fresh meanwhile */
    uint32_t borrowed; /* Kineto holds the subscription, so there are no calls or counters */
    _Atomic uint32_t stack_notes, training_signs;
    uint32_t python_version;
    _Atomic uint32_t backward_passes, steps; /* that have ended; a step is an optimizer's */
    _Atomic uint64_t first_step_end, last_step_end;
    uint64_t leaked_records; /* those traced since CUPTI's pool got stuck; see buffer_pool.h */
    uint32_t pool_is_stuck;
};

struct shared_memory {
    struct shm_header header;
    char unused[SHM_HEADER_BYTES - sizeof(struct shm_header)];
    char entries[SHM_ENTRY_BYTES];
    struct shm_record ring[SHM_RING_RECORDS];
    struct counter_control control;
};
