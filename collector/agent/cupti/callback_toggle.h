/* Enables and disables CUPTI's callbacks for individual driver calls, never in the middle of a call.
 *
 * A callback disabled while a thread is inside that call leaves CUPTI believing that the call never returned. Every
 * later call and kernel of that thread then has the same correlation id, in the job's own profiles too. So
 * disabling is only requested, and happens once no thread is inside. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_CALLBACK_IDS 2048u

/* Resets state before each subscription, whose handle will be at this address. */
void toggle_reset(void *const *subscriber);
/* Enables a call's callback. Returns CUPTI's status. */
int toggle_enable(uint32_t id);
/* Marks a call's callback to be disabled once no thread is inside the call. */
void toggle_request_disable(uint32_t id);
/* Disables the marked callbacks that are not in use, or all with `force`. Returns true if none is left. */
bool toggle_disable_pending(bool force);

/* Counts a thread as inside a call, from its entry callback. */
void toggle_enter_call(uint32_t id);
/* Counts a thread out, from its exit callback. A busy call is disabled here, where this thread cannot enter it. */
void toggle_exit_call(uint32_t id);
/* Forbids or allows disabling by the job's threads. It is forbidden while CUPTI may be finalized. */
void toggle_freeze(bool on);
