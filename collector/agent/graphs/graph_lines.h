/* Records the site of each node as PyTorch captures a CUDA graph, while no window is open.
 *
 * It does without CUPTI, which would slow every replay for the rest of the job's life. Instead it counts the graph's
 * nodes as each operator starts and ends. It uses the state of a window, so the agent suspends it for each request. */
#pragma once

#include "../core/shared_memory.h"
#include "../stacks/threads.h"

/* Allows recording in this process. */
void graph_lines_enable(struct shared_memory *shm);
/* Drops any recording that is under way, and allows no other. */
void graph_lines_disable(void);
/* Drops any recording that is under way, and allows no other until graph_lines_resume. */
void graph_lines_suspend(void);
void graph_lines_resume(void);

/* Starts to record, once this thread has begun to capture a stream. */
void graph_lines_begin(void *stream);
/* Ends a stream's capture by calling `end_capture`, and puts its graph in the table. Returns that call's status. */
int graph_lines_end(void *stream, void **graph, int (*end_capture)(void *, void **));

/* The hook calls these, after it has pushed a scope and before it pops one. */
void graph_lines_start_scope(struct thread *thread);
void graph_lines_end_scope(struct thread *thread, struct scope *scope);
