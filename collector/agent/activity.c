/* CUPTI has no call that gives the buffer callbacks, nor before 13.2 the enabled kinds. Both are
 * private variables, which are found by changing them through the public calls. */
#define _GNU_SOURCE
#include "activity.h"

#include "cupti_abi.h"
#include "library.h"
#include "snapshot.h"

#define PROBE_BIT ((uintptr_t)1 << ABI_KIND_PROBE)

static struct place kinds, callbacks; /* once found */
static uintptr_t earlier_lend, earlier_take;
static bool taken;

static struct snapshot *snapshot_cupti(void)
{
    return snapshot_take((const void *)api.cuptiActivityEnable);
}

static bool gained_probe_bit(struct place place, uintptr_t word, void *before)
{
    return word & PROBE_BIT && snapshot_word(before, place) == (word ^ PROBE_BIT);
}

/* The enabled kinds are the bits of one word, which the probe must be seen to change each time.
 * If it changes nothing, another tool may want that kind, so it is left on. */
static enum activity_use use_by_snapshot(void)
{
    if (kinds.address && place_read(kinds, 0) & ~PROBE_BIT)
        return ACTIVITY_RECORDING;
    struct snapshot *before = kinds.address ? NULL : snapshot_cupti(), *after = NULL;
    bool probing = (before || kinds.address) && api.cuptiActivityEnable(ABI_KIND_PROBE) == ABI_SUCCESS;
    if (probing && before && (after = snapshot_cupti()))
        kinds = snapshot_find(after, gained_probe_bit, before);
    snapshot_free(before);
    snapshot_free(after);
    uintptr_t enabled = probing && kinds.address ? place_read(kinds, 0) : 0;
    if (!(enabled & PROBE_BIT) || api.cuptiActivityDisable(ABI_KIND_PROBE) != ABI_SUCCESS)
        return ACTIVITY_UNKNOWN;
    return enabled == PROBE_BIT ? ACTIVITY_IDLE : ACTIVITY_RECORDING;
}

/* The probe comes first, since in 13.2 the question crashes a CUPTI that has not been used yet. */
static enum activity_use use_by_asking(void)
{
    uint32_t count;
    if (api.cuptiActivityEnable(ABI_KIND_PROBE) != ABI_SUCCESS
        || api.cuptiActivityGetEnabledKinds(NULL, NULL, NULL, &count) != ABI_SUCCESS)
        return ACTIVITY_UNKNOWN;
    if (count > 1)
        return ACTIVITY_RECORDING;
    return api.cuptiActivityDisable(ABI_KIND_PROBE) == ABI_SUCCESS && count ? ACTIVITY_IDLE : ACTIVITY_UNKNOWN;
}

enum activity_use activity_use(void)
{
    return api.cuptiActivityGetEnabledKinds ? use_by_asking() : use_by_snapshot();
}

void activity_forget(void)
{
    kinds = callbacks = (struct place){ 0 };
}

static bool holds_our_callbacks(struct place place, uintptr_t word, void *after)
{
    return word == (uintptr_t)records_lend_buffer
        && snapshot_word(after, place_after(place)) == (uintptr_t)records_take_buffer;
}

static int register_ours(void)
{
    return api.cuptiActivityRegisterCallbacks(records_lend_buffer, records_take_buffer);
}

static int register_and_find(void)
{
    struct snapshot *before = snapshot_cupti();
    int status = register_ours();
    struct snapshot *after = before && status == ABI_SUCCESS ? snapshot_cupti() : NULL;
    callbacks = after ? snapshot_find(after, holds_our_callbacks, after) : (struct place){ 0 };
    earlier_lend = callbacks.address ? snapshot_word(before, callbacks) : 0;
    earlier_take = callbacks.address ? snapshot_word(before, place_after(callbacks)) : 0;
    snapshot_free(before);
    snapshot_free(after);
    return status;
}

int activity_take(void)
{
    if (taken && callbacks.address && !activity_was_lost())
        return ABI_SUCCESS;
    /* A buffer must go back to the tool that lent it. With no such tool, this fails. */
    api.cuptiActivityFlushAll(ABI_FLUSH_FORCED);
    int status;
    if (callbacks.address && !callbacks.indirect) { /* a block may have been freed since */
        earlier_lend = place_read(callbacks, 0);
        earlier_take = place_read(place_after(callbacks), 0);
        status = register_ours();
    } else {
        status = register_and_find();
    }
    taken = status == ABI_SUCCESS;
    return status;
}

bool activity_was_lost(void)
{
    uintptr_t ours = (uintptr_t)records_lend_buffer;
    return taken && callbacks.address && place_read(callbacks, ours) != ours;
}

void activity_give_back(void)
{
    /* The other tool would take a buffer of ours for its own, and free it. */
    if (taken && earlier_lend && earlier_take && !activity_was_lost() && !records_awaited())
        api.cuptiActivityRegisterCallbacks((__typeof__(records_lend_buffer) *)earlier_lend,
                                           (__typeof__(records_take_buffer) *)earlier_take);
    taken = false;
}
