/* Counts graphs by making one: the driver numbers a process's graphs from 1, and prints that in DOT output. */
#define _GNU_SOURCE
#include "graph_count.h"

#include <linux/memfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/cuda_driver.h"

#define ID_PREFIX "cluster_"

static long own_graphs;

static long read_graph_id(void *graph)
{
    int fd = (int)syscall(SYS_memfd_create, "gputop-graph", MFD_CLOEXEC);
    if (fd < 0)
        return 0;
    char path[32], text[256] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool read = driver.cuGraphDebugDotPrint(graph, path, 0) == 0 && pread(fd, text, sizeof text - 1, 0) > 0;
    close(fd);
    const char *label = read ? strstr(text, ID_PREFIX) : NULL;
    return label ? strtol(label + strlen(ID_PREFIX), NULL, 10) : 0;
}

long count_job_graphs(void)
{
    void *graph;
    if (!driver_load() || driver.cuGraphCreate(&graph, 0) != 0)
        return -1;
    own_graphs++;
    long id = read_graph_id(graph);
    driver.cuGraphDestroy(graph);
    return id >= own_graphs ? id - own_graphs : -1;
}
