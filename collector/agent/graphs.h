/* Counts the CUDA graphs that the job has made, without CUPTI. */
#ifndef GPUTOP_GRAPHS_H
#define GPUTOP_GRAPHS_H

/* Includes graphs since destroyed, and one that a stream is capturing. -1 if the driver does not
 * tell. It makes an empty graph itself, so one thread at a time calls it. */
long graphs_count(void);

#endif
