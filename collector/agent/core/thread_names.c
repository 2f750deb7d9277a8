/* Counts the agent's threads by reading their names from /proc. */
#define _GNU_SOURCE
#include "thread_names.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

unsigned count_agent_threads(void)
{
    unsigned count = 0;
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        return 0;
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[32], name[32] = "";
        snprintf(path, sizeof path, "%.20s/comm", task->d_name);
        int fd = task->d_name[0] == '.' ? -1 : openat(dirfd(tasks), path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            continue;
        if (read(fd, name, sizeof name - 1) > 0)
            count += !strcmp(name, AGENT_THREAD_NAME "\n") || !strcmp(name, ATTACHED_THREAD_NAME "\n");
        close(fd);
    }
    closedir(tasks);
    return count;
}
