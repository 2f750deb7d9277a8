/* Markers show exactly whether work drains, but would spoil a graph that is being captured, and
 * the driver does not say whether one is. So they are placed only in a job that has never made a
 * graph, or has begun none of late. For the other jobs, NVML's figures must show pauses: a job
 * seldom keeps its GPU full while it captures, and a kernel that never ends always does. */
#define _GNU_SOURCE
#include "drain.h"

#include <unistd.h>

#include "clock.h"
#include "driver.h"
#include "graphs.h"
#include "library.h"
#include "markers.h"

#define LOAD_TIMEOUT (250 * MS) /* for the collector to read NVML */
#define TIMEOUT (3000 * MS)
#define QUIET_TIMEOUT (1200 * MS)
#define MAX_TIMEOUT (15000 * MS)
#define TICK (3 * MS / 2)

/* How long no graph must have been begun. The short time serves only for a job that has made few,
 * and that by itself keeps its GPU full: beside a busy neighbour, a capture shows no pause. */
#define GRAPH_SILENCE (2000 * MS)
#define SHORT_GRAPH_SILENCE (30 * MS)
#define MIN_SECONDS_A_GRAPH 2 /* of the job's age, for its graphs to be few */
/* On a quiet GPU, shorter pauses may be those between two waiting kernels. */
#define MAX_QUIET_PAUSING_PCT 96u

/* A job may launch one waiting kernel after another, each of which ends. So work that is slow to
 * drain, or that hardly loads the GPU, must also be seen to go on in short steps. */
#define SLOW_DRAIN (100 * MS)
#define WATCH (30 * MS)
#define WATCH_AFTER_LONG_STEP (500 * MS)
#define MAX_QUIET_STEP (100 * MS)
#define MAX_UNAWAITED_STEP (10 * MS) /* a thread that waits for the GPU spins, and none did */

struct gpu {
    struct markers markers;
    bool has_context, broken, passed, saw_long_step;
    int64_t first_placed, last_looked, last_reached, cpu_at_last, steady_since, watch;
};

static struct gpu gpus[LINK_DEVICES];
static long graphs = -1, graphs_when_passed; /* the job's count: the latest, and as markers last passed */
static int64_t graphs_changed_at;
static bool polling;

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static void open_gpus(struct link_header *header)
{
    for (unsigned n = 0; n < LINK_DEVICES; n++) {
        gpus[n] = (struct gpu){ 0 };
        gpus[n].has_context = header->primary_contexts >> n & 1 && markers_open(&gpus[n].markers, n);
    }
}

static void close_gpus(void)
{
    for (unsigned n = 0; n < LINK_DEVICES; n++)
        if (gpus[n].has_context)
            markers_close(&gpus[n].markers);
}

static void recount_graphs(void)
{
    long count = graphs_count();
    if (count != graphs || count < 0)
        graphs_changed_at = steady_time();
    graphs = count;
}

static int64_t silence_needed(const struct link_header *header, uint32_t load)
{
    bool few = graphs > 0 && graphs * MIN_SECONDS_A_GRAPH <= header->job_age_s;
    return graphs == 0 ? 0 : few && load & LOAD_OWN ? SHORT_GRAPH_SILENCE : GRAPH_SILENCE;
}

static bool shows_pauses(uint32_t load, bool only_sign)
{
    return (load & LOAD_PERCENT) <= (load & LOAD_QUIET && !only_sign ? MAX_QUIET_PAUSING_PCT : 99);
}

static int64_t timeout_for(const struct link_header *header, uint32_t load)
{
    uint64_t asked = header->duration_ns;
    int64_t queue = asked < MAX_TIMEOUT / 2 ? 2 * (int64_t)asked : MAX_TIMEOUT;
    return larger(load & LOAD_QUIET ? QUIET_TIMEOUT : TIMEOUT, queue);
}

/* On a loaded GPU only the timeout bounds a step. */
static bool step_is_long(const struct gpu *gpu, uint32_t load, int64_t step, int64_t cpu)
{
    if (!(load & LOAD_QUIET))
        return false;
    bool awaited = load & LOAD_SHARED || cpu - gpu->cpu_at_last > step / 2;
    return step > (awaited ? MAX_QUIET_STEP : MAX_UNAWAITED_STEP);
}

/* A step is the time between two markers that are reached. */
static void note_step(struct gpu *gpu, uint32_t load, int64_t time)
{
    int64_t cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    if (!gpu->last_reached) {
        gpu->steady_since = time;
        gpu->watch = load & LOAD_QUIET || time - gpu->first_placed > SLOW_DRAIN ? WATCH : 0;
    } else if (step_is_long(gpu, load, time - gpu->last_reached, cpu)) {
        gpu->steady_since = time;
        gpu->saw_long_step = true;
        gpu->watch = WATCH_AFTER_LONG_STEP;
    }
    gpu->last_reached = time, gpu->cpu_at_last = cpu;
    gpu->passed = time - gpu->steady_since >= gpu->watch;
}

static void look_at(struct gpu *gpu, const struct link_header *header, uint32_t load)
{
    recount_graphs();
    /* A thread would spin for as long as a stuck job does. */
    bool can_mark = gpu->has_context && !gpu->broken && !(markers_need_thread() && load & LOAD_QUIET);
    bool pauses = shows_pauses(load, !can_mark || graphs_changed_at > gpu->steady_since);
    if (pauses && (graphs || !can_mark)) {
        gpu->passed = !gpu->saw_long_step;
    } else if (can_mark && steady_time() - graphs_changed_at >= silence_needed(header, load)) {
        gpu->broken = !markers_place(&gpu->markers);
        gpu->first_placed = gpu->first_placed ? gpu->first_placed : steady_time();
    }
    /* The time that this thread waited, for a core or for the driver, is no step of the GPU's. */
    int64_t time = steady_time();
    if (gpu->last_reached)
        gpu->last_reached += larger(0, time - gpu->last_looked - 2 * TICK);
    gpu->last_looked = time;
    if (!gpu->passed && markers_poll(&gpu->markers))
        note_step(gpu, load, time);
}

static enum link_outcome why_not(const struct gpu *gpu, struct link_header *header, uint32_t load)
{
    if (gpu->saw_long_step)
        return OUTCOME_LONG_STEPS;
    if (gpu->markers.placed != gpu->markers.reached || (markers_need_thread() && load & LOAD_QUIET))
        return OUTCOME_NOT_DRAINED;
    if (!gpu->has_context)
        return explain(header, OUTCOME_DRAIN_UNKNOWN, 0, "it uses a CUDA context of its own making");
    if (gpu->broken || graphs < 0)
        return explain(header, OUTCOME_DRAIN_UNKNOWN, 0, "the driver does not tell");
    return explain(header, OUTCOME_DRAIN_UNKNOWN, 0, "it is building CUDA graphs, which looking would spoil");
}

static void ask_for_loads(struct link_header *header, bool (*give_up)(void))
{
    for (unsigned n = 0; n < LINK_DEVICES; n++)
        header->loads[n] = LOAD_UNKNOWN;
    header->loads_read = false;
    header->checking = true;
    int64_t deadline = steady_time() + LOAD_TIMEOUT;
    while (!header->loads_read && steady_time() < deadline && !give_up())
        usleep(500);
}

static bool is_in_use(const struct link_header *header, unsigned n)
{
    return gpus[n].has_context || header->loads[n] & LOAD_HOLDS_JOB || (n == 0 && !header->primary_contexts);
}

static enum link_outcome watch_gpus(struct link_header *header, bool (*give_up)(void))
{
    for (int64_t began = steady_time();; usleep(TICK / 1000)) {
        bool all_passed = true;
        for (unsigned n = 0; n < LINK_DEVICES; n++) {
            struct gpu *gpu = &gpus[n];
            uint32_t load = header->loads[n];
            if (gpu->passed || !is_in_use(header, n))
                continue;
            gpu->steady_since = gpu->steady_since ? gpu->steady_since : began;
            look_at(gpu, header, load);
            all_passed &= gpu->passed;
            bool second_step = gpu->last_reached && !gpu->saw_long_step;
            int64_t since = second_step ? gpu->steady_since : began + silence_needed(header, load);
            if (!gpu->passed && (give_up() || steady_time() - since > timeout_for(header, load)))
                return why_not(gpu, header, load);
        }
        if (all_passed)
            return OUTCOME_OK;
    }
}

enum link_outcome drain_check(struct link_header *header, bool (*give_up)(void))
{
    drain_forget();
    driver_list_devices(header);
    recount_graphs();
    ask_for_loads(header, give_up);
    open_gpus(header);
    enum link_outcome outcome = watch_gpus(header, give_up);
    bool marked = true;
    for (unsigned n = 0; n < LINK_DEVICES; n++)
        marked &= !gpus[n].has_context || gpus[n].last_reached;
    graphs_when_passed = marked && graphs > 0 ? graphs : 0;
    close_gpus();
    header->checking = false;
    return outcome;
}

bool drain_may_mark(void)
{
    recount_graphs();
    return graphs == graphs_when_passed;
}

bool drain_poll(struct link_header *header)
{
    if (!polling) {
        driver_list_devices(header);
        open_gpus(header);
        polling = true;
    }
    bool drained = header->primary_contexts;
    for (unsigned n = 0; n < LINK_DEVICES; n++) {
        struct markers *markers = &gpus[n].markers;
        if (!gpus[n].has_context)
            continue;
        if (!markers->placed && (drain_may_mark() || steady_time() - graphs_changed_at >= GRAPH_SILENCE))
            markers_place(markers);
        markers_poll(markers);
        drained &= markers->reached > 0;
    }
    if (drained)
        drain_forget();
    return drained;
}

void drain_forget(void)
{
    if (polling)
        close_gpus();
    polling = false;
}
