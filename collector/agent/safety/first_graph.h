/* Holds back a job's first CUDA graph until an old CUPTI has stopped tracing, since it cannot stop safely later. */
#pragma once

#include <stdbool.h>

/* Starts or ends the time in which a call that makes a graph is held. Ending it lets that call go on. */
void first_graph_watch(bool is_on);
/* Holds the calling thread, which is about to make a graph, for as long as the watch lasts, up to a limit. */
void first_graph_hold(void);
/* Returns whether a thread has come to make a graph since the watch began. */
bool first_graph_came(void);
