/* The stand-in CUPTI's Range Profiler. It aborts the job on what would harm a real one. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../collector/agent/counters/range_profiler_abi.h"
#include "driver.h"

/* One pass has room for 4. The values are a gemm's, a softmax's and any other kernel's. */
static const struct metric {
    const char *name;
    int room;
    double values[3];
} metrics[] = {
#define PCT ".avg.pct_of_peak_sustained_elapsed"
#define BF16 "sm__ops_path_tensor_src_bf16_dst_fp32"
    { "gpu__time_duration.sum", 0, { 500e3, 200e3, 300e3 } },
    { "dram__bytes_read.sum", 0, { 150e6, 400e6, 30e6 } },
    { "dram__bytes_write.sum", 0, { 50e6, 320e6, 30e6 } },
    { "dram__bytes.sum.peak_sustained_elapsed.per_second", 0, { 4e12, 4e12, 4e12 } },
    { "sm__cycles_elapsed.avg.per_second", 0, { 2e9, 2e9, 2e9 } },
    { "sm__cycles_active.max", 0, { 1000e3, 400e3, 600e3 } },
    { "smsp__sass_inst_executed.sum", 0, { 1e6, 1e6, 1e6 } },
    { "sm__pipe_tensor_cycles_active.sum", 0, { 4e8, 0, 2e3 } },
    { "sm__inst_executed_pipe_tensor.sum", 2, { 1e7, 0, 1e3 } },
    { "sm__pipe_tensor_cycles_active" PCT, 1, { 80, 0, 0 } },
    { "sm__inst_executed_realtime" PCT, 1, { 20, 30, 5 } },
    { "sm__inst_executed_pipe_fp64" PCT, 2, { 0, 0, 1 } },
    { BF16 ".sum", 4, { 400e9, 0, 0 } },
    { BF16 "_sparsity_off.sum.peak_sustained", 0, { 500e3, 500e3, 500e3 } },
    { "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum", 4, { 0, 180e6, 15e6 } },
    { "sm__sass_thread_inst_executed_op_ffma_pred_on.sum.peak_sustained", 0, { 16e3, 16e3, 16e3 } },
    { "sm__warps_active.avg.pct_of_peak_sustained_active", 0, { 15, 85, 3 } },
    { "lts__t_sectors_lookup_hit.sum", 3, { 900, 100, 50 } },
    { "lts__t_sectors_lookup_miss.sum", 3, { 100, 300, 50 } },
    { "lts__t_sector_hit_rate.pct", 6, { 90, 25, 50 } },
};
#define METRICS (sizeof metrics / sizeof *metrics)

struct data { int kernel, ranges; uint32_t read; };

static _Atomic int used, enabled, started, capturing;
static int configured, cold, pushed;
static uint32_t chosen;
static struct data *data;

static int setting(const char *name)
{
    return getenv(name) ? atoi(getenv(name)) : 0;
}

static int find(const char *name)
{
    for (size_t n = 0; n < METRICS; n++)
        if (!strcmp(name, metrics[n].name))
            return (int)n;
    return -1;
}

static size_t passes_of(uint32_t set)
{
    int room = 0;
    for (size_t n = 0; n < METRICS; n++)
        room += set >> n & 1 ? metrics[n].room : 0;
    return room ? (size_t)(room + 3) / 4 : 1;
}

void range_profiler_sees(const struct work *work)
{
    if (!started)
        return;
    if (work->graph || strstr(work->name, "nccl") || data->ranges++)
        abort();
    data->kernel = strstr(work->name, "gemm") ? 0 : strstr(work->name, "softmax") ? 1 : 2;
    data->read = setting("FAKE_COUNTERS_BLANK") || (setting("FAKE_CUPTI_VERSION") && !pushed) ? 0 : chosen;
}

void range_profiler_check_call(uint32_t id)
{
    if (enabled && (id == CALL_CONTEXT_DESTROY || id == CALL_BEGIN_CAPTURE))
        abort();
    capturing += (id == CALL_BEGIN_CAPTURE) - (id == CALL_END_CAPTURE);
}

int range_profiler_was_used(void) { return used; }
int fake_cupti_counting(void) { return enabled; }

static void tear_down(void)
{
    if (enabled)
        abort();
}

int cuptiProfilerInitialize(struct abi_initialize *p) { return used++ ? 0 : atexit(tear_down) || p->size != 16; }
int cuptiDeviceGetChipName(struct abi_chip_name *p) { return p->chip = "GH100", 0; }
int cuptiProfilerHostInitialize(struct abi_host_open *p) { return p->host = calloc(1, 4), setting("FAKE_COUNTERS_HOST"); }
int cuptiProfilerHostDeinitialize(struct abi_host_close *p) { return free(p->host), 0; }
int cuptiProfilerHostGetConfigImageSize(struct abi_config_size *p) { return p->bytes = 4, 0; }
int cuptiProfilerHostGetConfigImage(struct abi_config *p) { return memcpy(p->config, p->host, 4), 0; }
int cuptiProfilerHostGetNumOfPasses(struct abi_passes *p) { return p->passes = passes_of(*(uint32_t *)p->config), 0; }
int cuptiRangeProfilerGetCounterDataSize(struct abi_data_size *p) { return p->bytes = sizeof *data, 0; }
int cuptiRangeProfilerCounterDataImageInitialize(struct abi_clear_data *p) { return memset(p->data, 0, p->bytes), 0; }
int cuptiRangeProfilerDecodeData(struct abi_decode *p) { return p->dropped = 0, 0; }
int cuptiRangeProfilerGetCounterDataInfo(struct abi_data_info *p) { return p->ranges = (size_t)data->ranges, 0; }

int cuptiProfilerHostGetBaseMetrics(struct abi_base_metrics *p)
{
    static const char *bases[METRICS];
    for (size_t n = 0; n < METRICS && !bases[n]; n++)
        bases[n] = strndup(metrics[n].name, strcspn(metrics[n].name, "."));
    p->names = bases, p->count = p->type ? 0 : METRICS;
    return 0;
}

int cuptiProfilerHostConfigAddMetrics(struct abi_add_metrics *p)
{
    for (size_t n = 0; n < p->count; n++) {
        if (find(p->names[n]) < 0)
            return 1;
        *(uint32_t *)p->host |= 1u << find(p->names[n]);
    }
    return 0;
}

int cuptiProfilerHostEvaluateToGpuValues(struct abi_evaluate *p)
{
    const struct data *held = p->data;
    for (size_t n = 0; n < p->count; n++) {
        int metric = find(p->names[n]);
        p->values[n] = held->read >> metric & 1 ? metrics[metric].values[held->kernel] : NAN;
        /* As CUPTI 12: a pushed range outlasts its kernel, which is not instrumented. */
        if (pushed)
            p->values[n] *= !metric ? 2 : strstr(p->names[n], PCT) ? 0.5 : !strstr(p->names[n], "smsp__sass");
    }
    return 0;
}

int cuptiRangeProfilerEnable(struct abi_enable *p)
{
    if (enabled++ || !p->context)
        abort();
    configured = 0, cold = 1;
    p->profiler = &data;
    return 0;
}

int cuptiRangeProfilerDisable(struct abi_disable *p)
{
    if (!p->profiler || started || capturing || enabled-- != 1)
        abort();
    return 0;
}

/* As in the real one, only the first takes effect. */
int cuptiRangeProfilerSetConfig(struct abi_configure *p)
{
    if (p->replay != ABI_REPLAY_BY_USER || passes_of(*(uint32_t *)p->config) != 1)
        abort();
    chosen = configured++ ? chosen : *(uint32_t *)p->config;
    data = p->data;
    return 0;
}

int cuptiRangeProfilerStart(struct abi_start *p)
{
    /* The real one would spoil the capture, or wait for the GPU without limit. */
    if (!p->profiler || capturing || driver_busy_until > driver_now() + 100000000)
        abort();
    if (setting("FAKE_COUNTERS_START"))
        return setting("FAKE_COUNTERS_START");
    usleep(1000 * (useconds_t)(1 + cold + setting("FAKE_COUNTERS_MS")));
    cold = 0, started = 1;
    return 0;
}

int cuptiRangeProfilerPushRange(struct abi_push *p) { return pushed = 1, !p->name; }
int cuptiRangeProfilerPopRange(struct abi_pop *p) { return !p->profiler; }

int cuptiRangeProfilerStop(struct abi_stop *p)
{
    started = 0;
    return p->complete = 1, 0;
}
