/* The driver numbers a process's graphs from 1, and a graph's description names its number. */
#define _GNU_SOURCE
#include "graphs.h"

#include <linux/memfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"

#define LABEL "cluster_"

static long own_graphs;

static long number_of(void *graph)
{
    int fd = (int)syscall(SYS_memfd_create, "gputop-graph", MFD_CLOEXEC);
    if (fd < 0)
        return 0;
    char path[32], text[256] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    bool read = driver.cuGraphDebugDotPrint(graph, path, 0) == 0 && pread(fd, text, sizeof text - 1, 0) > 0;
    close(fd);
    const char *label = read ? strstr(text, LABEL) : NULL;
    return label ? strtol(label + strlen(LABEL), NULL, 10) : 0;
}

long graphs_count(void)
{
    void *graph;
    if (!driver_load() || driver.cuGraphCreate(&graph, 0) != 0)
        return -1;
    own_graphs++;
    long number = number_of(graph);
    driver.cuGraphDestroy(graph);
    return number >= own_graphs ? number - own_graphs : -1;
}
