/* Defines the constants and offsets of CUPTI's binary interface that the agent uses.
 *
 * NVIDIA's headers may not be redistributed, so the numbers are written here and test_cupti_abi.py compiles them
 * against the real headers. Records grow at the end between releases; these offsets do not move. */
#pragma once

#include <string.h>

#define ABI_READ(field, source, offset) memcpy(&(field), (const char *)(source) + (offset), sizeof(field))

enum {
    ABI_SUCCESS = 0,
    ABI_INVALID_PARAMETER = 1,
    ABI_NO_MORE_RECORDS = 12,
    ABI_OTHER_SUBSCRIBER = 39,
    ABI_FLUSH_FORCED = 1,
    ABI_POOL_BUFFER_SIZE = 0,
    ABI_OLDEST_VERSION = 18, /* CUDA 11.8 */
    ABI_NEWEST_WITHOUT_RACE = 18, /* CUDA 11.8 and 12.0, whose callback tables are static */
    ABI_OLDEST_TO_DISABLE_AT_ONCE = 130001, /* earlier ones first wait for running kernels */
    ABI_OLDEST_TO_KEEP_POOL = 130200, /* a forced flush can leave earlier ones leaking; see buffer_pool.h */
    ABI_OLDEST_TO_FINALIZE = 28, /* CUDA 12.9, the oldest that the GPU soak test has covered */

    ABI_DOMAIN_DRIVER = 1,
    ABI_DOMAIN_RESOURCE = 3,
    ABI_GRAPH_CREATED = 9,
    ABI_GRAPH_NODE_CREATED = 13,
    ABI_GRAPH_NODE_CLONED = 20,
    ABI_SITE_ENTER = 0,

    /* Offsets in CUpti_ResourceData, and in the CUpti_GraphData that it points to. */
    ABI_RESOURCE_DESCRIPTOR = 16,
    ABI_GRAPH_NODE = 16,
    ABI_GRAPH_ORIGINAL_NODE = 24,

    /* Offsets in CUpti_CallbackData, which a driver call's callback receives. */
    ABI_CALL_SITE = 0,
    ABI_CALL_NAME = 8,
    ABI_CALL_ARGUMENTS = 16,
    ABI_CALL_RESULT = 24,
    ABI_CALL_SYMBOL = 32,
    ABI_CALL_CONTEXT = 40,
    ABI_CALL_SCRATCH = 56,
    ABI_CALL_CORRELATION = 64,

    /* Offsets in a launch's arguments; cuLaunchKernelEx's point to a CUlaunchConfig. The block follows the grid. */
    ABI_LAUNCH_GRID = 8,
    ABI_LAUNCH_STREAM = 40,
    ABI_LAUNCH_CONFIG = 0,
    ABI_CONFIG_GRID = 0,
    ABI_CONFIG_STREAM = 32,

    ABI_KIND_COPY = 1,
    ABI_KIND_MEMSET = 2,
    ABI_KIND_DRIVER_CALL = 4,
    ABI_KIND_RUNTIME_CALL = 5,
    ABI_KIND_KERNEL = 10,
    ABI_KIND_PEER_COPY = 22,
    ABI_KIND_PROBE = 35, /* OpenACC's other events: enabling these only sets a bit */
    ABI_KIND_EXTERNAL_ID = 39,

    /* Records of that last kind. */
    ABI_EXTERNAL_KIND = 5, /* the one of the three custom kinds that Kineto leaves free */
    ABI_EXTERNAL_OWNER = 4,
    ABI_EXTERNAL_ID = 8,
    ABI_EXTERNAL_CORRELATION = 16,

    /* Offsets in the records of kernels, copies and memsets. */
    ABI_START = 16,
    ABI_END = 24,

    ABI_KERNEL_REGISTERS = 6,
    ABI_KERNEL_DEVICE = 40,
    ABI_KERNEL_CONTEXT = 44,
    ABI_KERNEL_STREAM = 48,
    ABI_KERNEL_GRID = 52,
    ABI_KERNEL_BLOCK = 64,
    ABI_KERNEL_STATIC_SHARED = 76,
    ABI_KERNEL_DYNAMIC_SHARED = 80,
    ABI_KERNEL_CORRELATION = 92,
    ABI_KERNEL_NAME = 104,
    ABI_KERNEL_NODE = 144,
    ABI_KERNEL_GRAPH = 156,

    /* Copies, peer copies and memsets. */
    ABI_MEMORY_BYTES = 8,
    ABI_MEMORY_DEVICE = 32,
    ABI_MEMORY_CONTEXT = 36,
    ABI_MEMORY_STREAM = 40,

    /* Copies and memsets. */
    ABI_MEMORY_CORRELATION = 44,
    ABI_MEMORY_NODE = 64,
    ABI_MEMORY_GRAPH = 72,

    /* Copies and peer copies. */
    ABI_COPY_DIRECTION = 4,
    ABI_COPY_SOURCE = 5,
    ABI_COPY_DESTINATION = 6,

    ABI_PEER_CORRELATION = 60,
    ABI_PEER_NODE = 72,
    ABI_PEER_GRAPH = 80,
};
