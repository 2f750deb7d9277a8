/* Reads hardware counters around the launches that a collector orders, within a budget of time. */
#ifndef GPUTOP_COUNTING_H
#define GPUTOP_COUNTING_H

#include <stdbool.h>

#include "link.h"

/* What a call's exit callback must be told of its entry. */
enum passage { PASSAGE_UNSEEN, PASSAGE_FREE, PASSAGE_MEASURED, PASSAGE_MASK };

void counting_reset(void); /* before each subscription */
/* While subscribed, and not from a callback. With `asking`, a launch waits for its order. */
void counting_begin(struct link *link, bool asking);
void counting_refuse(const char *call, int status); /* after that: measure nothing, and say why */
bool counting_is_on(void);
void counting_serve(void);
/* Waits for a launch that is being measured, and gives the GPU's counters back. */
void counting_end(void);

/* From callbacks. `role` is a set of call_role. */
enum passage counting_enter(unsigned role, const void *data);
void counting_exit(unsigned role, enum passage passage);
void counting_saw_node(void);

#endif
