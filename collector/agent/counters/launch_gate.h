/* Reads hardware counters around the launches that a collector requests, within a time budget. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"

/* What the gate did with a call on entry. The exit callback passes it back. */
enum gate_result { GATE_BYPASSED, GATE_PASSED, GATE_MEASURED, GATE_RESULT_MASK };

/* Forgets open graph captures. Call it before each subscription. */
void gate_reset(void);
/* Starts gating launches. Call it while subscribed, and not from a callback. With `wait_for_requests`, a launch
 * waits until the collector has said whether to measure it. */
void gate_enable(struct shared_memory *shm, bool wait_for_requests);
/* Stops all measuring after gate_enable, and reports the failed call. */
void gate_halt_with_error(const char *call, int status);
/* Returns whether launches are being gated. */
bool gate_is_enabled(void);
/* Runs the collector's pending command, if there is one. */
void gate_serve_command(void);
/* Stops gating: waits for a launch that is being measured, and releases the GPU's counters. */
void gate_disable(void);

/* Passes a call through the gate, and starts measuring it if requested. `role` is a set of call_role. */
enum gate_result gate_enter_call(unsigned role, const void *data);
/* Finishes what gate_enter_call began, from the call's exit callback. */
void gate_exit_call(unsigned role, enum gate_result result);
/* Notes that the job has just created a graph or a graph node. */
void gate_note_graph_node(void);
