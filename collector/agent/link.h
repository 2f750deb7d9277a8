/* The memory that the agent shares with a collector.
 *
 * It is one sealed memfd, which a collector opens through /proc/PID/fd. That
 * crosses every namespace, and the agent never reads, writes or waits on its
 * descriptor, so a dead or stalled collector cannot block or signal the job.
 * gputop/capture/link.py mirrors this layout; a change needs a new LINK_VERSION. */
#ifndef GPUTOP_LINK_H
#define GPUTOP_LINK_H

#include <stdatomic.h>
#include <stdint.h>

#include "desk.h"

#define LINK_NAME "gputop-link"
#define LINK_MAGIC 0x706f74757067ULL /* "gputop" */
#define LINK_VERSION 4u
#define LINK_DEVICES 64u
#define LINK_NAME_BYTES (8u << 20)
#define LINK_RECORDS (1u << 19)
#define LINK_NO_NAME UINT32_MAX
#define LINK_HEADER_BYTES 65536 /* the largest page size, so that the rest can be freed alone */

enum link_state { STATE_IDLE, STATE_PREPARING, STATE_RECORDING, STATE_FLUSHING, STATE_DONE, STATE_FREEING };

enum link_outcome {
    OUTCOME_OK,
    OUTCOME_NO_CUPTI,
    OUTCOME_OLD_CUPTI,
    OUTCOME_PROFILER_BUSY,
    OUTCOME_CUPTI_ERROR,
    OUTCOME_JOB_EXITING,
    OUTCOME_NO_MEMORY,
    OUTCOME_YIELDED, /* the window was cut short for the job's own profiler */
    OUTCOME_NOT_DRAINED,
    OUTCOME_LONG_STEPS, /* work ends, but may have been waiting for the job */
    OUTCOME_DRAIN_UNKNOWN,
    OUTCOME_UNKNOWN_CUPTI,
};

enum link_option {
    OPTION_CALLS = 1,      /* record launch, copy and synchronise calls */
    OPTION_KEEP = 2,       /* stay subscribed for the next request, until released */
    OPTION_JOIN_ONLY = 4,  /* subscribe, but open no window */
    OPTION_FROM_START = 8, /* the duration counts from the first GPU work */
    OPTION_COUNT = 16,     /* serve the desk, until the subscription ends */
    OPTION_OWN = 32,       /* the collector is this process, so the window needs no limit or pulse */
    OPTION_BORROW = 64,    /* if an idle Kineto holds the subscription, record without one */
};

/* What NVML says of one of the job's GPUs. */
enum link_load {
    LOAD_PERCENT = 127,   /* these bits: how much of the time the job has work on it, at most */
    LOAD_UNKNOWN = 100,
    LOAD_QUIET = 128,     /* hardly any memory traffic or power, as under a kernel that only waits */
    LOAD_SHARED = 256,    /* another process is running kernels on it */
    LOAD_HOLDS_JOB = 512, /* the job is among its processes */
    LOAD_OWN = 1024,      /* the percentage is known to be all the job's own */
};

/* Why CUPTI was left attached. The first reason stands for the rest of the job's life. */
enum link_residue {
    RESIDUE_NONE,
    RESIDUE_GRAPHS,
    RESIDUE_UNFINISHED,
    RESIDUE_IDLE,
    RESIDUE_NO_MOMENT,
    RESIDUE_CONTEXTS,
    RESIDUE_OTHER_TOOL,
    RESIDUE_OLD_CUPTI,
    RESIDUE_LIMIT,
    RESIDUE_FROM_START,
    RESIDUE_ERROR,
    RESIDUE_THREADS,
    RESIDUE_COUNTERS,
    RESIDUE_BORROWED,
};

/* Times are CLOCK_REALTIME. From KIND_CALL on, records are the host's, and `stream` is the thread.
 * A range's `context` is its NVTX domain, and its `node` is its id, or 0 if it was pushed. */
enum link_kind { KIND_KERNEL, KIND_COPY, KIND_MEMSET, KIND_CALL, KIND_RANGE_BEGIN, KIND_RANGE_END };

struct link_record {
    uint64_t start, end, bytes, node;
    uint32_t name; /* offset into link.names */
    uint32_t device, context, stream, correlation, graph;
    uint32_t grid[3], block[3];
    uint32_t shared;
    uint16_t registers;
    uint8_t kind, direction, source, destination;
    uint8_t unused[6];
};

struct link_header {
    /* These three keep their places in every version. */
    _Atomic uint64_t magic;
    uint32_t version;
    uint32_t pid;

    /* Written by the collector. A capture is known by its number. */
    _Atomic uint32_t bell;    /* a futex, changed after any of the next three */
    _Atomic uint32_t request; /* start this capture */
    _Atomic uint32_t stop;    /* end this capture's window now */
    _Atomic uint32_t release; /* nobody will read this capture any more */
    _Atomic uint64_t pulse;   /* changes for as long as the collector reads */
    _Atomic uint64_t tail;
    uint64_t duration_ns;
    char cupti_path[4096]; /* loaded only if the job has no CUPTI of its own */
    uint64_t hold_ns;      /* the budget of OPTION_COUNT */
    uint32_t options;
    uint32_t cupti_bytes; /* if not 0, the ring holds a CUPTI to load in place of cupti_path */
    _Atomic uint32_t loads[LINK_DEVICES];
    _Atomic uint32_t loads_read, job_age_s;

    /* Written by the agent. */
    _Atomic uint32_t serving;
    _Atomic uint32_t state;
    _Atomic uint64_t head;
    uint64_t window_start, window_end;
    uint64_t dropped, unfinished;
    uint64_t primary_contexts; /* a bit for each device that has one */
    uint32_t outcome, cupti_status, cupti_version, device_count;
    uint8_t device_uuids[LINK_DEVICES][16];
    char detail[256];
    _Atomic uint32_t residue;
    _Atomic uint32_t checking; /* whether running work drains; the collector keeps `loads` fresh meanwhile */
    uint32_t borrowed; /* there is no subscription, and so no calls or counters */
};

struct link {
    struct link_header header;
    char unused[LINK_HEADER_BYTES - sizeof(struct link_header)];
    char names[LINK_NAME_BYTES];
    struct link_record ring[LINK_RECORDS];
    struct desk desk;
};

#endif
