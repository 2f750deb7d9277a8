/* Makes the Range Profiler calls that configure, collect and evaluate metrics. */
#define _GNU_SOURCE
#include "range_profiler.h"

#include <dlfcn.h>
#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/cuda_driver.h"
#include "../cupti/loader.h"
#include "range_profiler_abi.h"

#define HOST_LIBRARY "libnvperf_host.so"
#define MAX_METRIC_BYTES 256u

struct set {
    void *host, *config;
    size_t config_bytes, count;
    const char *names[COUNTER_MAX_SET_METRICS];
    char text[COUNTER_MAX_SET_METRICS][MAX_METRIC_BYTES];
};

static bool used, push_ranges;
static const char *chip;
static struct set *sets[COUNTER_MAX_SETS];
static _Atomic uint32_t set_count;
/* The agent's thread may define one set while the job's evaluates another. */
static pthread_mutex_t host_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    void *context, *profiler, *data;
    size_t data_bytes;
    uint32_t set;
} active;

bool profiler_set_error(struct counter_error *error, const char *call, int status)
{
    snprintf(error->call, sizeof error->call, "%s", call);
    error->status = (uint32_t)status;
    return false;
}

#define WRAP(function, name, last)                                                      \
    static int (*name##_function)(void *);                                              \
    static bool name(struct abi_##name *parameters, struct counter_error *error)        \
    {                                                                                   \
        parameters->size = offsetof(struct abi_##name, last) + sizeof parameters->last; \
        int status = name##_function(parameters);                                       \
        return status == 0 || profiler_set_error(error, #function, status);             \
    }
PROFILER_CALLS(WRAP)

/* CUPTI loads it by name alone. A wheel's copy is on no search path, and another release's may be. */
static bool load_host_library(const char *fallback)
{
    Dl_info info;
    char path[PATH_MAX] = "";
    const char *slash = dladdr((void *)cupti.cuptiSubscribe, &info) ? strrchr(info.dli_fname, '/') : NULL;
    if (slash)
        snprintf(path, sizeof path, "%.*s/" HOST_LIBRARY, (int)(slash - info.dli_fname), info.dli_fname);
    return dlopen(HOST_LIBRARY, RTLD_NOW | RTLD_NOLOAD) || (slash && dlopen(path, RTLD_NOW))
        || (fallback[0] && dlopen(fallback, RTLD_NOW));
}

bool profiler_prepare(struct counter_control *control, struct counter_error *error)
{
#define FIND(function, name, last)                                                      \
    if (!(name##_function = (int (*)(void *))dlsym(cupti.library, #function)))          \
        return profiler_set_error(error, #function, ERROR_OLD_CUPTI);
    if (chip)
        return profiler_set_error(error, "prepare", ERROR_BAD_REQUEST);
    PROFILER_CALLS(FIND)
    char fallback[PATH_MAX];
    snprintf(fallback, sizeof fallback, "%.*s", PATH_MAX - 1, control->text);
    if (!load_host_library(fallback))
        return profiler_set_error(error, HOST_LIBRARY, ERROR_NO_LIBRARY);
    driver.cuDeviceGetName(control->gpu_name, sizeof control->gpu_name, (int)control->device);

    /* Never undone: a second cuptiProfilerDeInitialize is known to crash, and the job may make one. */
    used = true;
    struct abi_chip_name device = { .device = control->device };
    if (!initialize(&(struct abi_initialize){ 0 }, error) || !chip_name(&device, error))
        return false;
    chip = device.chip;
    push_ranges = control->push_ranges;
    return true;
}

bool profiler_was_used(void)
{
    return used;
}

static void *new_host(struct counter_error *error)
{
    struct abi_host_open host = { .type = ABI_RANGE_PROFILER, .chip = chip };
    if (!chip)
        profiler_set_error(error, "unprepared", ERROR_BAD_REQUEST);
    return chip && host_open(&host, error) ? host.host : NULL;
}

static void free_host(void *host)
{
    struct counter_error ignored;
    if (host)
        host_close(&(struct abi_host_close){ .host = host }, &ignored);
}

bool profiler_list_metrics(struct counter_control *control, struct counter_error *error)
{
    pthread_mutex_lock(&host_lock);
    struct abi_base_metrics found = { .host = new_host(error) };
    bool ok = found.host;
    size_t size = 0;
    for (control->string_count = 0; ok && found.type < ABI_METRIC_TYPES; found.type++) {
        ok = base_metrics(&found, error);
        for (size_t n = 0; ok && n < found.count && size + MAX_METRIC_BYTES < COUNTER_TEXT_BYTES; n++) {
            size += 1 + (size_t)sprintf(control->text + size, "%.255s", found.names[n]);
            control->string_count++;
        }
    }
    free_host(found.host);
    pthread_mutex_unlock(&host_lock);
    return ok;
}

static void free_set(struct set *set)
{
    free_host(set->host);
    free(set->config);
    free(set);
}

static bool build_set(struct set *set, struct counter_control *control, size_t *pass_count, struct counter_error *error)
{
    const char *name = control->text;
    for (size_t n = 0; n < set->count; n++) {
        name += 1 + sprintf(set->text[n], "%.255s", name);
        set->names[n] = set->text[n];
    }
    struct abi_config_size size = { .host = set->host = new_host(error) };
    struct abi_add_metrics metrics = { .host = set->host, .names = set->names, .count = set->count };
    if (!set->host || !add_metrics(&metrics, error) || !config_size(&size, error))
        return false;
    if (!(set->config = malloc(set->config_bytes = size.bytes)))
        return profiler_set_error(error, "malloc", ERROR_BAD_REQUEST);
    struct abi_passes needed = { .bytes = size.bytes, .config = set->config };
    bool ok = config(&(struct abi_config){ .host = set->host, .bytes = size.bytes, .config = set->config }, error)
        && passes(&needed, error);
    *pass_count = needed.passes;
    return ok;
}

bool profiler_define_set(struct counter_control *control, bool keep, struct counter_error *error)
{
    size_t count = control->string_count, pass_count = 0;
    struct set *set = count <= COUNTER_MAX_SET_METRICS && set_count < COUNTER_MAX_SETS ? calloc(1, sizeof *set) : NULL;
    if (!set)
        return profiler_set_error(error, "define", ERROR_BAD_REQUEST);
    set->count = count;
    pthread_mutex_lock(&host_lock);
    bool ok = build_set(set, control, &pass_count, error);
    control->passes = (uint32_t)pass_count;
    if (ok && keep && pass_count == 1) {
        sets[set_count] = set;
        set_count++;
    } else {
        free_set(set);
    }
    pthread_mutex_unlock(&host_lock);
    return ok;
}

void profiler_free_sets(void)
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
    return active.profiler && active.context == context && active.set == set;
}

void profiler_close(void)
{
    struct counter_error ignored;
    void *popped;
    if (active.profiler && driver.cuCtxPushCurrent_v2(active.context) == 0) {
        disable(&(struct abi_disable){ .profiler = active.profiler }, &ignored);
        driver.cuCtxPopCurrent_v2(&popped);
    }
    free(active.data);
    memset(&active, 0, sizeof active);
}

static bool clear_counter_data(struct counter_error *error)
{
    struct abi_clear_data data = { .profiler = active.profiler, .bytes = active.data_bytes, .data = active.data };
    return clear_data(&data, error);
}

/* A second configuration of one profiler is accepted, but still reads the first one's counters. */
static bool reopen(void *context, uint32_t number, struct counter_error *error)
{
    struct set *set = sets[number];
    struct abi_enable enabled = { .context = context };
    profiler_close();
    if (!enable(&enabled, error))
        return false;
    active.profiler = enabled.profiler, active.context = context, active.set = number;

    struct abi_data_size size = {
        .profiler = active.profiler, .names = set->names, .count = set->count, .ranges = 1, .nodes = 1,
    };
    if (!data_size(&size, error))
        return false;
    if (!(active.data = calloc(1, active.data_bytes = size.bytes)))
        return profiler_set_error(error, "calloc", ERROR_BAD_REQUEST);
    struct abi_configure settings = {
        .profiler = active.profiler, .config_bytes = set->config_bytes, .config = set->config,
        .data_bytes = active.data_bytes, .data = active.data,
        .range = push_ranges ? ABI_RANGE_PUSHED : ABI_RANGE_EACH_KERNEL,
        .replay = ABI_REPLAY_BY_USER, .ranges = 1, .levels = 1, .lowest_level = 1, .level = 1,
    };
    return clear_counter_data(error) && configure(&settings, error);
}

bool profiler_start(void *context, uint32_t set, struct counter_error *error)
{
    bool ready = profiler_is_open(context, set) ? clear_counter_data(error) : reopen(context, set, error);
    if (!ready || !start(&(struct abi_start){ .profiler = active.profiler }, error))
        return false;
    if (!push_ranges || push(&(struct abi_push){ .profiler = active.profiler, .name = "launch" }, error))
        return true;
    stop(&(struct abi_stop){ .profiler = active.profiler }, error);
    return false;
}

bool profiler_stop(double *values, struct counter_error *error)
{
    struct set *set = sets[active.set];
    struct abi_stop stopped = { .profiler = active.profiler };
    struct abi_decode decoded = { .profiler = active.profiler };
    struct abi_data_info info = { .data = active.data, .bytes = active.data_bytes };
    bool popped = !push_ranges || pop(&(struct abi_pop){ .profiler = active.profiler }, error);
    if (!stop(&stopped, error) || !popped || !decode(&decoded, error) || !data_info(&info, error))
        return false;
    for (size_t n = 0; n < set->count; n++)
        values[n] = NAN;
    if (!stopped.complete || decoded.dropped || info.ranges != 1)
        return true; /* the launch failed, or another came in beside it */

    struct abi_evaluate evaluation = {
        .host = set->host, .data = active.data, .bytes = active.data_bytes,
        .names = set->names, .count = set->count, .values = values,
    };
    pthread_mutex_lock(&host_lock);
    bool ok = evaluate(&evaluation, error);
    pthread_mutex_unlock(&host_lock);
    return ok;
}
