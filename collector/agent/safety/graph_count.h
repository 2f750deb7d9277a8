/* Counts the CUDA graphs that the job has made, without CUPTI. */
#pragma once

/* Returns how many graphs the job has made, or -1 if the driver does not tell. That includes destroyed ones, and
 * one being captured. It makes an empty graph itself, so one thread at a time calls it. */
long count_job_graphs(void);
