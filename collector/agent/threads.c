#define _GNU_SOURCE
#include "threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

unsigned threads_of_ours(void)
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
            count += !strcmp(name, AGENT_THREAD "\n") || !strcmp(name, ATTACHED_THREAD "\n");
        close(fd);
    }
    closedir(tasks);
    return count;
}
