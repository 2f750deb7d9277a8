/* Defines the parameter structs of CUPTI's Range Profiler, as they were in CUDA 12.6.
 *
 * Each begins with its own size, by which later releases know which fields it has. test_profiler_abi.py compiles
 * them against the real headers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    ABI_RANGE_PROFILER = 0,
    ABI_METRIC_TYPES = 3,
    ABI_RANGE_EACH_KERNEL = 1,
    ABI_RANGE_PUSHED = 2,
    ABI_REPLAY_BY_USER = 3, /* so CUPTI itself never runs a kernel again */
};

#define HEAD size_t size; void *reserved

struct abi_initialize { HEAD; };
struct abi_chip_name { HEAD; size_t device; const char *chip; };

struct abi_host_open { HEAD; uint32_t type; const char *chip; const void *availability; void *host; };
struct abi_host_close { HEAD; void *host; };
struct abi_base_metrics { HEAD; void *host; uint32_t type; const char **names; size_t count; };
struct abi_add_metrics { HEAD; void *host; const char **names; size_t count; };
struct abi_config_size { HEAD; void *host; size_t bytes; };
struct abi_config { HEAD; void *host; size_t bytes; void *config; };
struct abi_passes { HEAD; size_t bytes; void *config; size_t passes; };
struct abi_evaluate { HEAD; void *host, *data; size_t bytes, range; const char **names; size_t count; double *values; };

struct abi_enable { HEAD; void *context, *profiler; };
struct abi_disable { HEAD; void *profiler; };
struct abi_data_size { HEAD; void *profiler; const char **names; size_t count, ranges; uint32_t nodes; size_t bytes; };
struct abi_clear_data { HEAD; void *profiler; size_t bytes; void *data; };
struct abi_configure {
    HEAD;
    void *profiler;
    size_t config_bytes;
    void *config;
    size_t data_bytes;
    void *data;
    uint32_t range, replay;
    size_t ranges;
    uint16_t levels, lowest_level;
    size_t pass;
    uint16_t level;
};
struct abi_start { HEAD; void *profiler; };
struct abi_push { HEAD; void *profiler; const char *name; };
struct abi_pop { HEAD; void *profiler; };
struct abi_stop { HEAD; void *profiler; size_t pass, level; uint8_t complete; };
struct abi_decode { HEAD; void *profiler; size_t dropped; };
struct abi_data_info { HEAD; void *data; size_t bytes, ranges; };

#undef HEAD

/* EACH(CUPTI function, its struct without "abi_", the struct's last field) */
#define PROFILER_CALLS(EACH)                                                  \
    EACH(cuptiProfilerInitialize, initialize, reserved)                       \
    EACH(cuptiDeviceGetChipName, chip_name, chip)                             \
    EACH(cuptiProfilerHostInitialize, host_open, host)                        \
    EACH(cuptiProfilerHostDeinitialize, host_close, host)                     \
    EACH(cuptiProfilerHostGetBaseMetrics, base_metrics, count)                \
    EACH(cuptiProfilerHostConfigAddMetrics, add_metrics, count)               \
    EACH(cuptiProfilerHostGetConfigImageSize, config_size, bytes)             \
    EACH(cuptiProfilerHostGetConfigImage, config, config)                     \
    EACH(cuptiProfilerHostGetNumOfPasses, passes, passes)                     \
    EACH(cuptiProfilerHostEvaluateToGpuValues, evaluate, values)              \
    EACH(cuptiRangeProfilerEnable, enable, profiler)                          \
    EACH(cuptiRangeProfilerDisable, disable, profiler)                        \
    EACH(cuptiRangeProfilerGetCounterDataSize, data_size, bytes)              \
    EACH(cuptiRangeProfilerCounterDataImageInitialize, clear_data, data)      \
    EACH(cuptiRangeProfilerSetConfig, configure, level)                       \
    EACH(cuptiRangeProfilerStart, start, profiler)                            \
    EACH(cuptiRangeProfilerPushRange, push, name)                             \
    EACH(cuptiRangeProfilerPopRange, pop, profiler)                           \
    EACH(cuptiRangeProfilerStop, stop, complete)                              \
    EACH(cuptiRangeProfilerDecodeData, decode, dropped)                       \
    EACH(cuptiRangeProfilerGetCounterDataInfo, data_info, ranges)
