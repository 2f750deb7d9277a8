/* Finds out which tool is using the Activity API. No CUPTI call returns the buffer callbacks, nor before 13.2 the
 * enabled kinds. Both are private variables, which are found by changing them through the public calls. */
#define _GNU_SOURCE
#include "activity_owner.h"

#include "../cupti/cupti_abi.h"
#include "../cupti/loader.h"
#include "../record/buffers.h"
#include "variable_snapshot.h"

#define PROBE_BIT ((uintptr_t)1 << ABI_KIND_PROBE)

static struct location kinds_location, callbacks_location; /* their addresses are 0 until they are found */
static uintptr_t previous_requested, previous_completed;
static bool ours_registered;

static struct snapshot *snapshot_cupti(void)
{
    return snapshot_take((const void *)cupti.cuptiActivityEnable);
}

static bool gained_probe_bit(struct location location, uintptr_t word, void *before)
{
    return word & PROBE_BIT && snapshot_word(before, location) == (word ^ PROBE_BIT);
}

/* A counter may gain that bit by chance, but does not lose it again. */
static bool gained_and_lost_probe_bit(struct location location, uintptr_t word, void *before)
{
    return gained_probe_bit(location, word, before) && location_read(location, word) == (word ^ PROBE_BIT);
}

/* The enabled kinds are the bits of one word, which the probe must be seen to change. If it changes nothing, another
 * tool may want that kind, so it is left on. These two return that word with the probe on, or 0. */
static uintptr_t probe_and_find_kinds(void)
{
    struct snapshot *before = snapshot_cupti(), *during = NULL;
    if (before && cupti.cuptiActivityEnable(ABI_KIND_PROBE) == ABI_SUCCESS && (during = snapshot_cupti())
        && snapshot_find(during, gained_probe_bit, before).address
        && cupti.cuptiActivityDisable(ABI_KIND_PROBE) == ABI_SUCCESS)
        kinds_location = snapshot_find(during, gained_and_lost_probe_bit, before);
    uintptr_t enabled = kinds_location.address ? snapshot_word(during, kinds_location) : 0;
    snapshot_free(before);
    snapshot_free(during);
    return enabled;
}

static uintptr_t probe_known_kinds(void)
{
    uintptr_t enabled = cupti.cuptiActivityEnable(ABI_KIND_PROBE) == ABI_SUCCESS ? location_read(kinds_location, 0) : 0;
    return enabled & PROBE_BIT && cupti.cuptiActivityDisable(ABI_KIND_PROBE) == ABI_SUCCESS ? enabled : 0;
}

static enum activity_use probe_by_snapshot(void)
{
    if (kinds_location.address && location_read(kinds_location, 0) & ~PROBE_BIT)
        return ACTIVITY_RECORDING;
    uintptr_t enabled = kinds_location.address ? probe_known_kinds() : probe_and_find_kinds();
    return !enabled ? ACTIVITY_UNKNOWN : enabled == PROBE_BIT ? ACTIVITY_IDLE : ACTIVITY_RECORDING;
}

/* The probe comes first, since in 13.2 the query crashes a CUPTI that has not been used yet. */
static enum activity_use probe_by_query(void)
{
    uint32_t count;
    if (cupti.cuptiActivityEnable(ABI_KIND_PROBE) != ABI_SUCCESS
        || cupti.cuptiActivityGetEnabledKinds(NULL, NULL, NULL, &count) != ABI_SUCCESS)
        return ACTIVITY_UNKNOWN;
    if (count > 1)
        return ACTIVITY_RECORDING;
    return cupti.cuptiActivityDisable(ABI_KIND_PROBE) == ABI_SUCCESS && count ? ACTIVITY_IDLE : ACTIVITY_UNKNOWN;
}

enum activity_use activity_probe_use(void)
{
    return cupti.cuptiActivityGetEnabledKinds ? probe_by_query() : probe_by_snapshot();
}

void activity_reset(void)
{
    kinds_location = callbacks_location = (struct location){ 0 };
}

static bool holds_our_callbacks(struct location location, uintptr_t word, void *after)
{
    return word == (uintptr_t)recorder_buffer_requested
        && snapshot_word(after, location_next_word(location)) == (uintptr_t)recorder_buffer_completed;
}

static int register_ours(void)
{
    return cupti.cuptiActivityRegisterCallbacks(recorder_buffer_requested, recorder_buffer_completed);
}

static int register_and_find(void)
{
    struct snapshot *before = snapshot_cupti();
    int status = register_ours();
    struct snapshot *after = before && status == ABI_SUCCESS ? snapshot_cupti() : NULL;
    callbacks_location = after ? snapshot_find(after, holds_our_callbacks, after) : (struct location){ 0 };
    previous_requested = callbacks_location.address ? snapshot_word(before, callbacks_location) : 0;
    previous_completed = callbacks_location.address ? snapshot_word(before, location_next_word(callbacks_location)) : 0;
    snapshot_free(before);
    snapshot_free(after);
    return status;
}

int activity_take_callbacks(void)
{
    if (ours_registered && callbacks_location.address && !activity_was_taken_over())
        return ABI_SUCCESS;
    /* Return each buffer to the tool that provided it. With no such tool, this call fails. */
    cupti.cuptiActivityFlushAll(ABI_FLUSH_FORCED);
    int status;
    if (callbacks_location.address && !callbacks_location.indirect) { /* a block may have been freed since */
        previous_requested = location_read(callbacks_location, 0);
        previous_completed = location_read(location_next_word(callbacks_location), 0);
        status = register_ours();
    } else {
        status = register_and_find();
    }
    ours_registered = status == ABI_SUCCESS;
    return status;
}

bool activity_was_taken_over(void)
{
    uintptr_t ours = (uintptr_t)recorder_buffer_requested;
    return ours_registered && callbacks_location.address && location_read(callbacks_location, ours) != ours;
}

void activity_restore_callbacks(void)
{
    /* The other tool would take a buffer of ours for its own, and free it. */
    if (ours_registered && previous_requested && previous_completed && !activity_was_taken_over()
        && !buffers_are_pending())
        cupti.cuptiActivityRegisterCallbacks((__typeof__(recorder_buffer_requested) *)previous_requested,
                                             (__typeof__(recorder_buffer_completed) *)previous_completed);
    ours_registered = false;
}
