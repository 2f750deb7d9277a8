/* Finds where each launch comes from, and gives that site to the work's record when it arrives.
 *
 * A "site" is a stack with its operator, and a "place" is a site without one. A launch takes no lock: it only leaves
 * a "tag" under its correlation id, which is its site's id and a few flags. */
#pragma once

#include <stdbool.h>

#include "../core/shared_memory.h"
#include "threads.h"

/* Prepares for a window, before the job's threads are admitted. Returns false if it is to have no stacks. */
bool sites_open(struct shm_header *header);
/* Touches the memory that launches will write, or every 30th would fault a page in. */
void sites_prefault(void);
/* Stops until the next sites_open, but remembers where autograd nodes were made. */
void sites_pause(void);
/* Frees the tables, once the window's last record has been read. */
void sites_close(void);

/* These two are called as one of the job's threads enters and leaves a driver call. `kernel` may be NULL. */
void sites_enter_call(uint32_t correlation, bool is_launch, const char *kernel);
void sites_exit_call(void);
/* Gives a graph's new node the site of the launch that is being captured, or that of the node that it copies. */
void sites_add_graph_node(uint64_t node, uint64_t original);
/* Notes which instance of a graph a call launches, since the sites of its nodes may be in the graph table. */
void sites_note_graph_launch(uint32_t correlation, const void *instance);

/* The next five are for a thread that has been admitted to the window. */
/* Returns the id of the place where the thread is, without its operator, or SHM_NONE. */
uint32_t sites_find_place(struct thread *thread);
/* Returns the id of the site of the thread's innermost operator, or SHM_NONE if it has no line. */
uint32_t sites_find_operator(struct thread *thread);
/* Remembers, and looks up, the place at which an autograd node was made. */
void sites_put_forward(uint64_t node, uint32_t site);
uint32_t sites_get_forward(uint64_t node);
/* With no subscription, launches cannot be seen, so has CUPTI report the operator's tag with every call inside it. */
void sites_tag_operator(struct thread *thread);

/* Takes such a report from CUPTI's buffer. */
void sites_take_tag(uint32_t correlation, uint64_t tag);
/* Gives a record its site. Returns false if it was launched outside the iterations that were asked for. */
bool sites_fill_record(struct shm_record *record);
