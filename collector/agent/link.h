/* The memory that the agent shares with a collector.
 *
 * It is one sealed memfd, which a collector opens through /proc/PID/fd. That
 * crosses every namespace, and the agent never reads, writes or waits on a
 * descriptor, so a dead or stalled collector cannot block or signal the job.
 * gputop/capture/link.py mirrors this layout; a change needs a new LINK_VERSION. */
#ifndef GPUTOP_LINK_H
#define GPUTOP_LINK_H

#include <stdatomic.h>
#include <stdint.h>

#define LINK_NAME "gputop-link"
#define LINK_MAGIC 0x706f74757067ULL /* "gputop" */
#define LINK_VERSION 1u
#define LINK_DEVICES 64u
#define LINK_NAME_BYTES (8u << 20)
#define LINK_RECORDS (1u << 19)
#define LINK_NO_NAME UINT32_MAX
#define LINK_HEADER_BYTES 65536 /* the largest page size, so that the rest can be freed alone */

enum link_state { STATE_IDLE, STATE_PREPARING, STATE_RECORDING, STATE_FLUSHING, STATE_DONE };

enum link_outcome {
    OUTCOME_OK,
    OUTCOME_NO_CUPTI,
    OUTCOME_OLD_CUPTI,
    OUTCOME_PROFILER_BUSY,
    OUTCOME_CUPTI_ERROR,
    OUTCOME_JOB_EXITING,
    OUTCOME_NO_MEMORY,
};

enum link_kind { KIND_KERNEL, KIND_COPY, KIND_MEMSET };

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

    /* Written by the agent. */
    _Atomic uint32_t serving;
    _Atomic uint32_t state;
    _Atomic uint64_t head;
    _Atomic uint64_t names_size;
    uint64_t window_start, window_end; /* on CUPTI's clock, as records are */
    int64_t clock_offset;              /* from that clock to CLOCK_REALTIME */
    uint64_t dropped, unfinished;
    uint32_t outcome, cupti_status, cupti_version, device_count;
    uint8_t device_uuids[LINK_DEVICES][16];
    char detail[256];
};

struct link {
    struct link_header header;
    char unused[LINK_HEADER_BYTES - sizeof(struct link_header)];
    char names[LINK_NAME_BYTES];
    struct link_record ring[LINK_RECORDS];
};

#endif
