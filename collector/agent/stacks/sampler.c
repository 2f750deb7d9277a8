/* Chooses the thread and the moments. The collector's analysis decides which samples fell in the GPU's gaps. */
#define _GNU_SOURCE
#include "sampler.h"

#include "../core/clock.h"
#include "../record/ring.h"
#include "../torch/iterations.h"
#include "python_frames.h"

#define PERIOD (2 * MS)
#define BUSY_PERIOD (4 * MS) /* each waking takes time from a job that has a single core */
#define MAX_IDLE_LAUNCHES 8u /* more in a period, and the thread is not what keeps the GPU waiting */
#define MIN_REST_RATIO 20 /* so that sampling takes a twentieth of a core at most */

/* These may disagree for a moment as threads take turns, which at worst mislabels one sample. */
static struct {
    _Atomic uintptr_t python;
    _Atomic uint32_t id;
    _Atomic uint64_t launches;
} feeder;
static uint64_t launches_seen;
static int64_t due;

void sampler_reset(void)
{
    feeder.python = feeder.launches = launches_seen = 0;
    due = 0;
}

void sampler_note_launch(struct thread *thread, uintptr_t python)
{
    /* A thread that only prefetches, or runs a hook now and then, does not take the feeder's place. */
    if (4 * ++thread->launches < atomic_load_explicit(&feeder.launches, memory_order_relaxed))
        return;
    atomic_store_explicit(&feeder.launches, thread->launches, memory_order_relaxed);
    atomic_store_explicit(&feeder.id, thread->id, memory_order_relaxed);
    atomic_store_explicit(&feeder.python, python, memory_order_release);
}

static void take_sample(uintptr_t python)
{
    struct shm_record sample = { .kind = KIND_SAMPLE, .stream = feeder.id, .start = unix_ns() };
    struct shm_site site = { .frames = python_sample_stack(python) };
    sample.end = sample.start + PERIOD;
    sample.is_collecting_garbage = python_is_collecting_garbage();
    if (site.frames && (sample.site = entries_intern(ENTRY_SITE, &site, sizeof site)))
        ring_append(&sample);
}

int64_t sampler_run(void)
{
    int64_t began = monotonic_ns();
    if (began < due)
        return due;
    uintptr_t python = feeder.python;
    uint64_t launches = feeder.launches;
    bool is_idle = python && launches - launches_seen <= MAX_IDLE_LAUNCHES;
    launches_seen = launches;
    if (is_idle && !iterations_exclude_now())
        take_sample(python);
    int64_t rest = MIN_REST_RATIO * (monotonic_ns() - began), period = is_idle ? PERIOD : BUSY_PERIOD;
    return due = began + (rest < period ? period : rest < 25 * PERIOD ? rest : 25 * PERIOD);
}
