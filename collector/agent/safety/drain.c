/* Checks that GPU work drains, with markers where they are safe and with NVML's readings elsewhere.
 *
 * Markers give an exact answer, but would invalidate a graph that is being captured, and the driver does not say
 * whether one is. So they are placed only in a job that has never made a graph, or has begun none recently. For
 * other jobs, NVML's readings must show pauses: a job seldom keeps its GPU full while it captures, and a kernel that
 * never ends always does. */
#define _GNU_SOURCE
#include "drain.h"

#include <unistd.h>

#include "../core/clock.h"
#include "../core/cuda_driver.h"
#include "../cupti/loader.h"
#include "graph_count.h"
#include "work_markers.h"

#define LOAD_TIMEOUT (250 * MS) /* for the collector to read NVML */
#define DEFAULT_TIMEOUT (3000 * MS)
#define LOW_ACTIVITY_TIMEOUT (1200 * MS)
#define MAX_TIMEOUT (15000 * MS)
#define POLL_PERIOD (3 * MS / 2)

/* How long the job must have begun no graph before a marker is placed. The short time is only for a job that has
 * made few, and that by itself keeps its GPU full: beside a busy neighbour, a capture shows no pause. */
#define MIN_GRAPH_FREE_TIME (2000 * MS)
#define SHORT_GRAPH_FREE_TIME (30 * MS)
#define MIN_SECONDS_PER_GRAPH 2 /* a job has "few" graphs if it is this old for each one */
/* With LOAD_LOW_ACTIVITY, a higher load may show only the pauses between two waiting kernels. */
#define MAX_LOW_ACTIVITY_PCT 96u

/* A job may launch one waiting kernel after another, each of which ends. So work that is slow to
 * drain, or that hardly loads the GPU, must also be seen to go on in short steps. */
#define MAX_FAST_DRAIN (100 * MS)
#define MIN_WATCH (30 * MS)
#define MIN_WATCH_AFTER_LONG_STEP (500 * MS)
#define MAX_AWAITED_STEP (100 * MS)
#define MAX_UNAWAITED_STEP (10 * MS) /* used if the CPU was idle: a thread that waits for the GPU spins */

struct gpu {
    struct markers markers;
    bool has_context, marker_failed, passed, saw_long_step;
    int64_t first_placed, last_polled, last_reached, cpu_at_last_reached, short_steps_since, min_watch;
};

static struct gpu gpus[SHM_MAX_DEVICES];
static long graphs = -1; /* how many the job has made */
static int64_t graphs_changed_at;
static bool polling;

static int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static void open_gpus(struct shm_header *header)
{
    for (unsigned n = 0; n < SHM_MAX_DEVICES; n++) {
        gpus[n] = (struct gpu){ 0 };
        gpus[n].has_context = header->primary_contexts >> n & 1 && markers_open(&gpus[n].markers, n);
    }
}

static void close_gpus(void)
{
    for (unsigned n = 0; n < SHM_MAX_DEVICES; n++)
        if (gpus[n].has_context)
            markers_close(&gpus[n].markers);
}

static void recount_graphs(void)
{
    long count = count_job_graphs();
    if (count != graphs || count < 0)
        graphs_changed_at = monotonic_ns();
    graphs = count;
}

static int64_t graph_free_time_needed(const struct shm_header *header, uint32_t load)
{
    bool few = graphs > 0 && graphs * MIN_SECONDS_PER_GRAPH <= header->job_age_s;
    return graphs == 0 ? 0 : few && load & LOAD_JOB_ONLY ? SHORT_GRAPH_FREE_TIME : MIN_GRAPH_FREE_TIME;
}

static bool shows_pauses(uint32_t load, bool only_evidence)
{
    return (load & LOAD_PERCENT_MASK) <= (load & LOAD_LOW_ACTIVITY && !only_evidence ? MAX_LOW_ACTIVITY_PCT : 99);
}

static int64_t timeout_for(const struct shm_header *header, uint32_t load)
{
    uint64_t requested = header->duration_ns;
    int64_t queue = requested < MAX_TIMEOUT / 2 ? 2 * (int64_t)requested : MAX_TIMEOUT;
    return max_i64(load & LOAD_LOW_ACTIVITY ? LOW_ACTIVITY_TIMEOUT : DEFAULT_TIMEOUT, queue);
}

/* On a loaded GPU only the timeout bounds a step. */
static bool step_is_long(const struct gpu *gpu, uint32_t load, int64_t step, int64_t cpu)
{
    if (!(load & LOAD_LOW_ACTIVITY))
        return false;
    bool awaited = load & LOAD_SHARED || cpu - gpu->cpu_at_last_reached > step / 2;
    return step > (awaited ? MAX_AWAITED_STEP : MAX_UNAWAITED_STEP);
}

/* A step is the time between two markers that are reached. */
static void note_step(struct gpu *gpu, uint32_t load, int64_t time)
{
    int64_t cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    if (!gpu->last_reached) {
        gpu->short_steps_since = time;
        gpu->min_watch = load & LOAD_LOW_ACTIVITY || time - gpu->first_placed > MAX_FAST_DRAIN ? MIN_WATCH : 0;
    } else if (step_is_long(gpu, load, time - gpu->last_reached, cpu)) {
        gpu->short_steps_since = time;
        gpu->saw_long_step = true;
        gpu->min_watch = MIN_WATCH_AFTER_LONG_STEP;
    }
    gpu->last_reached = time, gpu->cpu_at_last_reached = cpu;
    gpu->passed = time - gpu->short_steps_since >= gpu->min_watch;
}

static void poll_gpu(struct gpu *gpu, const struct shm_header *header, uint32_t load)
{
    recount_graphs();
    /* A marker thread would spin for as long as the job stays stuck. */
    bool can_mark = gpu->has_context && !gpu->marker_failed && !(markers_need_thread() && load & LOAD_LOW_ACTIVITY);
    bool pauses = shows_pauses(load, !can_mark || graphs_changed_at > gpu->short_steps_since);
    if (pauses && (graphs || !can_mark)) {
        gpu->passed = !gpu->saw_long_step;
    } else if (can_mark && monotonic_ns() - graphs_changed_at >= graph_free_time_needed(header, load)) {
        gpu->marker_failed = !markers_place(&gpu->markers);
        gpu->first_placed = gpu->first_placed ? gpu->first_placed : monotonic_ns();
    }
    /* Time that this thread spent waiting, for a core or the driver, does not count towards the step. */
    int64_t time = monotonic_ns();
    if (gpu->last_reached)
        gpu->last_reached += max_i64(0, time - gpu->last_polled - 2 * POLL_PERIOD);
    gpu->last_polled = time;
    if (!gpu->passed && markers_poll(&gpu->markers))
        note_step(gpu, load, time);
}

static enum outcome report_not_drained(const struct gpu *gpu, struct shm_header *header, uint32_t load)
{
    if (gpu->saw_long_step)
        return OUTCOME_LONG_STEPS;
    if (gpu->markers.placed != gpu->markers.reached || (markers_need_thread() && load & LOAD_LOW_ACTIVITY))
        return OUTCOME_NOT_DRAINED;
    if (!gpu->has_context)
        return report_failure(header, OUTCOME_DRAIN_UNKNOWN, 0, "it uses a CUDA context of its own making");
    if (gpu->marker_failed || graphs < 0)
        return report_failure(header, OUTCOME_DRAIN_UNKNOWN, 0, "the driver does not tell");
    return report_failure(header, OUTCOME_DRAIN_UNKNOWN, 0, "it is building CUDA graphs, which looking would spoil");
}

static void ask_for_loads(struct shm_header *header, bool (*should_abort)(void))
{
    for (unsigned n = 0; n < SHM_MAX_DEVICES; n++)
        header->loads[n] = LOAD_UNKNOWN;
    header->loads_ready = false;
    header->checking_drain = true;
    int64_t deadline = monotonic_ns() + LOAD_TIMEOUT;
    while (!header->loads_ready && monotonic_ns() < deadline && !should_abort())
        usleep(500);
}

static bool is_in_use(const struct shm_header *header, unsigned n)
{
    return gpus[n].has_context || header->loads[n] & LOAD_HAS_JOB || (n == 0 && !header->primary_contexts);
}

static enum outcome watch_gpus(struct shm_header *header, bool (*should_abort)(void))
{
    for (int64_t began = monotonic_ns();; usleep(POLL_PERIOD / 1000)) {
        bool all_passed = true;
        for (unsigned n = 0; n < SHM_MAX_DEVICES; n++) {
            struct gpu *gpu = &gpus[n];
            uint32_t load = header->loads[n];
            if (gpu->passed || !is_in_use(header, n))
                continue;
            gpu->short_steps_since = gpu->short_steps_since ? gpu->short_steps_since : began;
            poll_gpu(gpu, header, load);
            all_passed &= gpu->passed;
            bool second_step = gpu->last_reached && !gpu->saw_long_step;
            int64_t since = second_step ? gpu->short_steps_since : began + graph_free_time_needed(header, load);
            if (!gpu->passed && (should_abort() || monotonic_ns() - since > timeout_for(header, load)))
                return report_not_drained(gpu, header, load);
        }
        if (all_passed)
            return OUTCOME_OK;
    }
}

enum outcome drain_check(struct shm_header *header, bool (*should_abort)(void))
{
    drain_cancel_poll();
    driver_list_devices(header);
    recount_graphs();
    ask_for_loads(header, should_abort);
    open_gpus(header);
    enum outcome outcome = watch_gpus(header, should_abort);
    close_gpus();
    header->checking_drain = false;
    return outcome;
}

bool drain_poll(struct shm_header *header)
{
    if (!polling) {
        driver_list_devices(header);
        open_gpus(header);
        polling = true;
    }
    bool drained = header->primary_contexts;
    for (unsigned n = 0; n < SHM_MAX_DEVICES; n++) {
        struct markers *markers = &gpus[n].markers;
        if (!gpus[n].has_context)
            continue;
        if (!markers->placed && !count_job_graphs())
            markers_place(markers);
        markers_poll(markers);
        drained &= markers->reached > 0;
    }
    if (drained)
        drain_cancel_poll();
    return drained;
}

void drain_cancel_poll(void)
{
    if (polling)
        close_gpus();
    polling = false;
}
