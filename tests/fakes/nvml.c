/* A stand-in libnvidia-ml. Each call reads the file `state` beside the library, whose lines are
 * "key number...", so that a test can change the machine under a running collector.
 * For benchmarks, STAND_IN_LIVELY has the file read only once, and the values move every second. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, TIMEOUT = 10, LOST = 15 };
typedef unsigned long long wide;

struct line {
    char key[64];
    long gpu;
    wide values[4];
};

static FILE *open_state(void)
{
    Dl_info self;
    char path[4096];
    dladdr((void *)open_state, &self);
    snprintf(path, sizeof path, "%.*s/state", (int)(strrchr(self.dli_fname, '/') - self.dli_fname),
             self.dli_fname);
    return fopen(path, "r");
}

static int read_line(FILE *file, struct line *line)
{
    char text[256];
    wide *values = line->values;
    while (file && fgets(text, sizeof text, file)) {
        values[3] = -1U;
        if (sscanf(text, "%63s %ld %llu %llu %llu %llu", line->key, &line->gpu, values, values + 1, values + 2,
                   values + 3) > 2)
            return 1;
    }
    return 0;
}

static struct line kept[256];
static int lively, kept_count;

__attribute__((constructor)) static void keep_state(void)
{
    FILE *file = (lively = !!getenv("STAND_IN_LIVELY")) ? open_state() : NULL;
    while (kept_count < 256 && read_line(file, kept + kept_count))
        kept_count++;
    if (file)
        fclose(file);
}

/* The `skip`th line with this key and, unless it is negative, this first number. */
static int find(const char *key, long gpu, int skip, wide values[4])
{
    FILE *file = lively ? NULL : open_state();
    struct line fresh, *line = &fresh;
    int found = 0;
    for (int n = 0; !found && (lively ? (line = kept + n) < kept + kept_count : read_line(file, line)); n++)
        found = (gpu < 0 || line->gpu == gpu) && !strcmp(line->key, key) && skip-- == 0;
    if (found)
        memcpy(values, line->values, sizeof line->values);
    if (file)
        fclose(file);
    return found;
}

/* When lively, up to `swing` percent less, by another amount for each second and `subject`. */
static wide moved(wide value, int swing, long subject)
{
    wide mixed = ((wide)time(NULL) * 131 + subject * 7919 + value) * 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9;
    return value - lively * value * swing * (mixed >> 54) / 102400;
}

static int number(const char *key, long gpu, int otherwise)
{
    wide values[4];
    return find(key, gpu, 0, values) ? (int)values[0] : otherwise;
}

static int status_of(const char *function, long gpu)
{
    static _Atomic int told_lost[64];
    while (number("hang", gpu, 0))
        usleep(50000);
    if (told_lost[gpu]) /* as a real driver may */
        abort();
    int status = number(function, gpu, number("error", gpu, SUCCESS));
    told_lost[gpu] = status == LOST;
    return status;
}

/* A MIG instance's handle is its GPU's, plus 64 times its id. */
#define GPU (((long)device - 1) % 64)
#define INSTANCE ((int)((long)device - 1) / 64)
#define ANSWER(name, parameters, ...)                               \
    int name parameters                                             \
    {                                                               \
        int status = status_of(INSTANCE ? "instance" : #name, GPU); \
        if (status == SUCCESS) {                                    \
            __VA_ARGS__;                                            \
        }                                                           \
        return status;                                              \
    }

int nvmlInitWithFlags(int flags)
{
    (void)flags;
    while (number("hang_init", -1, 0))
        usleep(50000);
    return number("init", -1, SUCCESS);
}

const char *nvmlErrorString(int status)
{
    (void)status;
    return "stand-in error";
}

int nvmlSystemGetDriverVersion(char *text, unsigned size)
{
    return snprintf(text, size, "580.95.05") < 0;
}

int nvmlSystemGetCudaDriverVersion(int *version)
{
    *version = 13000;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(int *count)
{
    *count = number("count", -1, 2);
    return number("nvmlDeviceGetCount_v2", -1, SUCCESS);
}

int nvmlDeviceGetHandleByIndex_v2(int index, long *device)
{
    *device = index + 1;
    return status_of("nvmlDeviceGetHandleByIndex_v2", index);
}

int nvmlDeviceGetHandleByUUID(const char *uuid, long *device)
{
    *device = strtol(strrchr(uuid, '-') + 1, NULL, 16) + 1;
    return status_of("nvmlDeviceGetHandleByUUID", *device - 1);
}

static const char *const names[] = { "NVIDIA Stand-in", "\xf8\x95", "NVIDIA GB10", "Orin (nvgpu)" };

ANSWER(nvmlDeviceGetName, (void *device, char *text, unsigned size),
       snprintf(text, size, "%s%s", names[number("junk_name", GPU, number("name", GPU, 0))],
                INSTANCE ? " MIG 3g.40gb" : ""))
ANSWER(nvmlDeviceGetUUID, (void *device, char *text, unsigned size),
       snprintf(text, size, "%s-00000000-0000-0000-0000-%012lx", INSTANCE ? "MIG" : "GPU", (long)device - 1))
ANSWER(nvmlDeviceGetUtilizationRates, (void *device, int *rates),
       rates[0] = moved(number("utilization", GPU, 96), 50, GPU), rates[1] = moved(number("memory_busy", GPU, 40), 50, GPU))
ANSWER(nvmlDeviceGetMemoryInfo, (void *device, wide *memory), memory[0] = 80ULL << 30,
       memory[1] = 74ULL << 30, memory[2] = 6ULL << 30)
ANSWER(nvmlDeviceGetNumGpuCores, (void *device, int *cores), *cores = 16896)
ANSWER(nvmlDeviceGetCudaComputeCapability, (void *device, int *major, int *minor), *major = 9, *minor = 0)
ANSWER(nvmlDeviceGetPowerUsage, (void *device, int *milliwatts), *milliwatts = moved(number("milliwatts", GPU, 643400), 40, GPU))
ANSWER(nvmlDeviceGetEnforcedPowerLimit, (void *device, int *milliwatts), *milliwatts = 700000)
ANSWER(nvmlDeviceGetTemperature, (void *device, int sensor, int *degrees), *degrees = moved(48, 10, GPU) + sensor)
ANSWER(nvmlDeviceGetClockInfo, (void *device, int kind, int *mhz), *mhz = kind == 1 ? moved(1980, 10, GPU) : 2619)

#define METRIC(name, key, fallback) ANSWER(name, (void *device, int *value), *value = number(key, GPU, fallback))
#define PAIR(name, key, fallback) \
    ANSWER(name, (void *device, int *value, int *other), *value = *other = number(key, GPU, fallback))

METRIC(nvmlDeviceGetFanSpeed, "fan", 55)
METRIC(nvmlDeviceGetPerformanceState, "pstate", 0)
METRIC(nvmlDeviceGetCurrPcieLinkGeneration, "generation", 5)
METRIC(nvmlDeviceGetCurrPcieLinkWidth, "width", 16)
METRIC(nvmlDeviceGetMaxPcieLinkGeneration, "max_generation", 5)
METRIC(nvmlDeviceGetMaxPcieLinkWidth, "max_width", 16)
METRIC(nvmlDeviceGetPcieReplayCounter, "replays", 2)
METRIC(nvmlDeviceGetComputeMode, "compute_mode", 3)
METRIC(nvmlDeviceGetPersistenceMode, "persistence", 1)
METRIC(nvmlDeviceGetDisplayActive, "display", 0)
METRIC(nvmlDeviceGetMaxMigDeviceCount, "mig_slots", 7)
METRIC(nvmlDeviceGetComputeInstanceId, "compute_instance", 0)
PAIR(nvmlDeviceGetEncoderUtilization, "encoder", 11)
PAIR(nvmlDeviceGetDecoderUtilization, "decoder", 12)
PAIR(nvmlDeviceGetEccMode, "ecc", 1)
PAIR(nvmlDeviceGetMigMode, "mig", 0)
ANSWER(nvmlDeviceGetAttributes_v2, (void *device, int *attributes), attributes[0] = number("instance_sms", GPU, 60),
       status = INSTANCE && attributes[0] ? SUCCESS : NOT_SUPPORTED)
ANSWER(nvmlDeviceGetGpuInstanceId, (void *device, int *id), *id = INSTANCE)
ANSWER(nvmlDeviceGetMigDeviceHandleByIndex, (void *device, int slot, long *instance),
       *instance = (long)device + 64 * (slot + 1), status = slot < 2 ? SUCCESS : NOT_FOUND)
ANSWER(nvmlDeviceGetMaxClockInfo, (void *device, int kind, int *mhz), *mhz = kind == 1 ? 2100 : 0)
ANSWER(nvmlDeviceGetPciInfo_v3, (void *device, char *info), sprintf(info + 36, "00000000:%02lX:00.0", 0x18 + GPU))
ANSWER(nvmlDeviceGetTotalEnergyConsumption, (void *device, wide *millijoules), *millijoules = 7200000500)
ANSWER(nvmlDeviceGetCurrentClocksThrottleReasons, (void *device, wide *bits), *bits = number("throttle", GPU, 0))
ANSWER(nvmlDeviceGetPcieThroughput, (void *device, int inwards, int *kilobytes), *kilobytes = inwards ? 2000 : 500)
ANSWER(nvmlDeviceGetTotalEccErrors, (void *device, int uncorrected, int lifetime, wide *count),
       *count = uncorrected ? number("uncorrected", GPU, 0) + lifetime : number("corrected", GPU, 3) + 10 * lifetime)
ANSWER(nvmlDeviceGetRemappedRows, (void *device, int *corrected, int *uncorrected, int *pending, int *failed),
       *corrected = 2, *uncorrected = 1, *pending = number("pending", GPU, 0), *failed = number("remap_failed", GPU, 0))
ANSWER(nvmlDeviceGetNvLinkState, (void *device, int link, int *up), *up = link < number("links_up", GPU, 4),
       status = link < 4 ? SUCCESS : NOT_SUPPORTED)

/* Only the benchmarks' peers call these. */
ANSWER(nvmlDeviceGetIndex, (void *device, int *index), *index = GPU)
ANSWER(nvmlDeviceGetPowerManagementLimit, (void *device, int *milliwatts), *milliwatts = 700000)
ANSWER(nvmlDeviceGetDriverModel, (void *device), status = NOT_SUPPORTED)

int nvmlShutdown(void)
{
    return SUCCESS;
}

struct field {
    unsigned id, scope;
    long long time, latency;
    int type, status;
    wide value;
};

/* The memory's temperature, and KiB over all NVLinks, which grow by 1,024 a second. */
static void fill(struct field *field)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int links = (field->id == 138 || field->id == 139) && field->scope == -1U;
    field->type = links ? 3 : 1;
    field->value = links ? now.tv_sec * 1024 + now.tv_nsec * 1024 / 1000000000 : 61;
    field->status = links || field->id == 82 ? SUCCESS : NOT_SUPPORTED;
}

ANSWER(nvmlDeviceGetFieldValues, (void *device, int count, struct field *fields),
       while (count--) fill(fields + count))

/* Each "xid" line is announced once to each set. */
struct event_set {
    void *device;
    int taken;
};

int nvmlEventSetCreate(struct event_set **set)
{
    *set = calloc(1, sizeof **set);
    return SUCCESS;
}

int nvmlEventSetFree(struct event_set *set)
{
    free(set);
    return SUCCESS;
}

ANSWER(nvmlDeviceRegisterEvents, (void *device, wide kinds, struct event_set *set), set->device = device,
       status = kinds == 8 ? SUCCESS : NOT_SUPPORTED)

int nvmlEventSetWait_v2(struct event_set *set, wide *event)
{
    wide values[4];
    if (!find("xid", (long)set->device - 1, set->taken, values))
        return TIMEOUT;
    set->taken++;
    event[0] = (wide)set->device, event[1] = 8, event[2] = values[0];
    return SUCCESS;
}

struct process {
    unsigned pid;
    wide memory;
    unsigned instances[2];
};

static int list(const char *kind, void *device, unsigned *count, struct process *processes)
{
    wide values[4];
    unsigned room = *count;
    *count = 0;
    for (int n = 0; find(kind, GPU, n, values); n++) {
        unsigned instance = (unsigned)values[3];
        if ((!INSTANCE || (int)instance == INSTANCE) && (*count)++ < room)
            processes[*count - 1]
                = (struct process){ (unsigned)values[0], values[1], { instance, instance == -1U ? -1U : 0 } };
    }
    return *count > room ? TOO_SMALL : SUCCESS;
}

ANSWER(nvmlDeviceGetComputeRunningProcesses_v2, (void *device, unsigned *count, struct process *out),
       status = list("process", device, count, out))

#ifndef OLD_DRIVER
ANSWER(nvmlDeviceGetComputeRunningProcesses_v3, (void *device, unsigned *count, struct process *out),
       status = list("process", device, count, out))
ANSWER(nvmlDeviceGetGraphicsRunningProcesses_v3, (void *device, unsigned *count, struct process *out),
       status = list("graphics", device, count, out))
ANSWER(nvmlDeviceGetMPSComputeRunningProcesses_v3, (void *device, unsigned *count, struct process *out),
       status = list("mps", device, count, out))
ANSWER(nvmlDeviceGetCurrentClocksEventReasons, (void *device, wide *bits), *bits = number("throttle", GPU, 0))
ANSWER(nvmlDeviceGetMemoryInfo_v2, (void *device, wide *memory), memory[1] = (INSTANCE ? 39ULL : 80) << 30,
       memory[2] = 1ULL << 30, memory[4] = moved((wide)(INSTANCE ? INSTANCE : number("used_gib", GPU, 5)) << 30, 2, GPU),
       memory[3] = memory[1] - memory[2] - memory[4])

struct share {
    unsigned pid;
    wide time;
    unsigned sm, others[3];
};

static int list_shares(void *device, struct share *shares, unsigned *count)
{
    wide values[4];
    unsigned room = *count;
    *count = 0;
    for (int n = 0; find("process", GPU, n, values); n++)
        if (values[2] && (*count)++ < room)
            shares[*count - 1] = (struct share){ (unsigned)values[0], 1, moved(values[2], 50, values[0]), { 0 } };
    return !*count ? NOT_FOUND : *count > room ? TOO_SMALL : SUCCESS;
}

ANSWER(nvmlDeviceGetProcessUtilization, (void *device, struct share *shares, unsigned *count),
       status = list_shares(device, shares, count))
ANSWER(nvmlGpmQueryDeviceSupport, (void *device, int *support), support[1] = number("gpm", GPU, 1))

static _Atomic long clock_ticks;
ANSWER(nvmlGpmSampleGet, (void *device, long *sample), sample[0] = ++clock_ticks, sample[1] = GPU, sample[2] = 0)
ANSWER(nvmlGpmMigSampleGet, (void *device, int instance, long *sample), sample[0] = ++clock_ticks, sample[1] = GPU,
       sample[2] = instance)

int nvmlGpmSampleAlloc(long **sample)
{
    *sample = calloc(3, sizeof **sample);
    return SUCCESS;
}

int nvmlGpmSampleFree(long *sample)
{
    free(sample);
    return SUCCESS;
}

struct query {
    unsigned version, count;
    long *earlier, *later;
    struct { unsigned id; int status; double value; const char *names[3]; } metrics[];
};

int nvmlGpmMetricsGet(struct query *query)
{
    static const double values[62] = {
        [2] = 86.12, [3] = 38.0, [5] = 30.8, [11] = 0.5, [12] = 7, [13] = 4, [20] = 30, [21] = 1200, [60] = 9000, [61] = 8000
    };
    long gpu = query->later[1], instance = query->later[2];
    double part = number("activity", gpu, 100) / 100.0 / (1 + instance);
    for (unsigned n = 0; n < query->count; n++) {
        query->metrics[n].value
            = moved(1000, 50, gpu + 64 * n) / 1000.0 * part * (query->metrics[n].id == 10 ? number("dram", -1, 36) : values[query->metrics[n].id]);
        query->metrics[n].status = number("gpm_missing", -1, 0) == (int)query->metrics[n].id ? 3 : 0;
    }
    return *query->earlier && *query->earlier < *query->later ? SUCCESS : 2;
}
#endif
