#define _GNU_SOURCE
#include "profiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"
#include "library.h"
#include "profiler_abi.h"

#define HOST_LIBRARY "libnvperf_host.so"
#define LONGEST_METRIC 256u

struct set {
    void *host, *config;
    size_t config_bytes, count;
    const char *names[DESK_SET_METRICS];
    char text[DESK_SET_METRICS][LONGEST_METRIC];
};

static bool used, pushed;
static const char *chip;
static struct set *sets[DESK_SETS];
static _Atomic uint32_t set_count;
/* The agent's thread may define one set while the job's evaluates another. */
static pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    void *context, *profiler, *data;
    size_t data_bytes;
    uint32_t set;
} open;

bool profiler_failed(struct desk_fault *fault, const char *call, int status)
{
    snprintf(fault->call, sizeof fault->call, "%s", call);
    fault->status = (uint32_t)status;
    return false;
}

#define WRAP(function, name, last)                                                \
    static int (*name##_function)(void *);                                        \
    static bool name(struct abi_##name *parameters, struct desk_fault *fault)     \
    {                                                                             \
        parameters->size = offsetof(struct abi_##name, last) + sizeof parameters->last; \
        int status = name##_function(parameters);                                 \
        return status == 0 || profiler_failed(fault, #function, status);          \
    }
PROFILER_CALLS(WRAP)

/* CUPTI asks for it by name alone. A wheel's is on no search path, and another release's may be. */
static bool load_host_library(const char *fallback)
{
    Dl_info cupti;
    char path[PATH_MAX] = "";
    const char *slash = dladdr((void *)api.cuptiSubscribe, &cupti) ? strrchr(cupti.dli_fname, '/') : NULL;
    if (slash)
        snprintf(path, sizeof path, "%.*s/" HOST_LIBRARY, (int)(slash - cupti.dli_fname), cupti.dli_fname);
    return dlopen(HOST_LIBRARY, RTLD_NOW | RTLD_NOLOAD) || (slash && dlopen(path, RTLD_NOW))
        || (fallback[0] && dlopen(fallback, RTLD_NOW));
}

bool profiler_prepare(struct desk *desk, struct desk_fault *fault)
{
#define FIND(function, name, last)                                          \
    if (!(name##_function = (int (*)(void *))dlsym(api.library, #function))) \
        return profiler_failed(fault, #function, FAULT_OLD_CUPTI);
    if (chip)
        return profiler_failed(fault, "prepare", FAULT_BAD_REQUEST);
    PROFILER_CALLS(FIND)
    char fallback[PATH_MAX];
    snprintf(fallback, sizeof fallback, "%.*s", PATH_MAX - 1, desk->text);
    if (!load_host_library(fallback))
        return profiler_failed(fault, HOST_LIBRARY, FAULT_NO_LIBRARY);
    driver.cuDeviceGetName(desk->gpu, sizeof desk->gpu, (int)desk->device);

    /* Never undone: a second cuptiProfilerDeInitialize is known to crash, and the job may make one. */
    used = true;
    struct abi_chip_name device = { .device = desk->device };
    if (!initialize(&(struct abi_initialize){ 0 }, fault) || !chip_name(&device, fault))
        return false;
    chip = device.chip;
    pushed = desk->pushed;
    return true;
}

bool profiler_was_used(void)
{
    return used;
}

static void *new_host(struct desk_fault *fault)
{
    struct abi_host_open host = { .type = ABI_RANGE_PROFILER, .chip = chip };
    if (!chip)
        profiler_failed(fault, "unprepared", FAULT_BAD_REQUEST);
    return chip && host_open(&host, fault) ? host.host : NULL;
}

static void free_host(void *host)
{
    struct desk_fault ignored;
    if (host)
        host_close(&(struct abi_host_close){ .host = host }, &ignored);
}

bool profiler_list(struct desk *desk, struct desk_fault *fault)
{
    pthread_mutex_lock(&host_lock);
    struct abi_base_metrics found = { .host = new_host(fault) };
    bool sound = found.host;
    size_t size = 0;
    for (desk->words = 0; sound && found.type < ABI_METRIC_TYPES; found.type++) {
        sound = base_metrics(&found, fault);
        for (size_t n = 0; sound && n < found.count && size + LONGEST_METRIC < DESK_TEXT_BYTES; n++) {
            size += 1 + (size_t)sprintf(desk->text + size, "%.255s", found.names[n]);
            desk->words++;
        }
    }
    free_host(found.host);
    pthread_mutex_unlock(&host_lock);
    return sound;
}

static void free_set(struct set *set)
{
    free_host(set->host);
    free(set->config);
    free(set);
}

static bool build_set(struct set *set, struct desk *desk, size_t *pass_count, struct desk_fault *fault)
{
    const char *word = desk->text;
    for (size_t n = 0; n < set->count; n++) {
        word += 1 + sprintf(set->text[n], "%.255s", word);
        set->names[n] = set->text[n];
    }
    struct abi_config_size size = { .host = set->host = new_host(fault) };
    struct abi_add_metrics metrics = { .host = set->host, .names = set->names, .count = set->count };
    if (!set->host || !add_metrics(&metrics, fault) || !config_size(&size, fault))
        return false;
    if (!(set->config = malloc(set->config_bytes = size.bytes)))
        return profiler_failed(fault, "malloc", FAULT_BAD_REQUEST);
    struct abi_passes needed = { .bytes = size.bytes, .config = set->config };
    bool sound = config(&(struct abi_config){ .host = set->host, .bytes = size.bytes, .config = set->config }, fault)
        && passes(&needed, fault);
    *pass_count = needed.passes;
    return sound;
}

bool profiler_define(struct desk *desk, bool keep, struct desk_fault *fault)
{
    size_t count = desk->words, pass_count = 0;
    struct set *set = count <= DESK_SET_METRICS && set_count < DESK_SETS ? calloc(1, sizeof *set) : NULL;
    if (!set)
        return profiler_failed(fault, "define", FAULT_BAD_REQUEST);
    set->count = count;
    pthread_mutex_lock(&host_lock);
    bool sound = build_set(set, desk, &pass_count, fault);
    desk->passes = (uint32_t)pass_count;
    if (sound && keep && pass_count == 1) {
        sets[set_count] = set;
        set_count++;
    } else {
        free_set(set);
    }
    pthread_mutex_unlock(&host_lock);
    return sound;
}

void profiler_forget(void)
{
    while (set_count)
        free_set(sets[--set_count]);
    chip = NULL;
}

bool profiler_has_set(uint32_t set)
{
    return set < set_count;
}

bool profiler_is_open(void *context, uint32_t set)
{
    return open.profiler && open.context == context && open.set == set;
}

void profiler_close(void)
{
    struct desk_fault ignored;
    void *popped;
    if (open.profiler && driver.cuCtxPushCurrent_v2(open.context) == 0) {
        disable(&(struct abi_disable){ .profiler = open.profiler }, &ignored);
        driver.cuCtxPopCurrent_v2(&popped);
    }
    free(open.data);
    memset(&open, 0, sizeof open);
}

static bool clear(struct desk_fault *fault)
{
    struct abi_clear_data data = { .profiler = open.profiler, .bytes = open.data_bytes, .data = open.data };
    return clear_data(&data, fault);
}

/* A second configuration of one profiler is accepted, but still reads the first one's counters. */
static bool reopen(void *context, uint32_t number, struct desk_fault *fault)
{
    struct set *set = sets[number];
    struct abi_enable enabled = { .context = context };
    profiler_close();
    if (!enable(&enabled, fault))
        return false;
    open.profiler = enabled.profiler, open.context = context, open.set = number;

    struct abi_data_size size = {
        .profiler = open.profiler, .names = set->names, .count = set->count, .ranges = 1, .nodes = 1,
    };
    if (!data_size(&size, fault))
        return false;
    if (!(open.data = calloc(1, open.data_bytes = size.bytes)))
        return profiler_failed(fault, "calloc", FAULT_BAD_REQUEST);
    struct abi_configure manner = {
        .profiler = open.profiler, .config_bytes = set->config_bytes, .config = set->config,
        .data_bytes = open.data_bytes, .data = open.data, .range = pushed ? ABI_RANGE_PUSHED : ABI_RANGE_EACH_KERNEL,
        .replay = ABI_REPLAY_BY_USER, .ranges = 1, .levels = 1, .lowest_level = 1, .level = 1,
    };
    return clear(fault) && configure(&manner, fault);
}

bool profiler_start(void *context, uint32_t set, struct desk_fault *fault)
{
    bool ready = profiler_is_open(context, set) ? clear(fault) : reopen(context, set, fault);
    if (!ready || !start(&(struct abi_start){ .profiler = open.profiler }, fault))
        return false;
    if (!pushed || push(&(struct abi_push){ .profiler = open.profiler, .name = "launch" }, fault))
        return true;
    stop(&(struct abi_stop){ .profiler = open.profiler }, fault);
    return false;
}

bool profiler_stop(double *values, struct desk_fault *fault)
{
    struct set *set = sets[open.set];
    struct abi_stop stopped = { .profiler = open.profiler };
    struct abi_decode decoded = { .profiler = open.profiler };
    struct abi_data_info held = { .data = open.data, .bytes = open.data_bytes };
    bool popped = !pushed || pop(&(struct abi_pop){ .profiler = open.profiler }, fault);
    if (!stop(&stopped, fault) || !popped || !decode(&decoded, fault) || !data_info(&held, fault))
        return false;
    for (size_t n = 0; n < set->count; n++)
        values[n] = NAN;
    if (!stopped.complete || decoded.dropped || held.ranges != 1)
        return true; /* the launch failed, or another came in beside it */

    struct abi_evaluate evaluation = {
        .host = set->host, .data = open.data, .bytes = open.data_bytes,
        .names = set->names, .count = set->count, .values = values,
    };
    pthread_mutex_lock(&host_lock);
    bool sound = evaluate(&evaluation, fault);
    pthread_mutex_unlock(&host_lock);
    return sound;
}
