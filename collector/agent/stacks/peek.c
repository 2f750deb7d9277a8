/* Reads /proc/self/mem. A seccomp filter may kill a process for process_vm_readv, but hardly for pread. */
#define _GNU_SOURCE
#include "peek.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic int memory_fd = -1;
static struct stat opened;

/* The job may have closed the descriptor, and been given its number for a file of its own. */
static bool is_ours(int fd)
{
    struct stat now;
    return syscall(SYS_fstat, fd, &now) == 0 && now.st_dev == opened.st_dev && now.st_ino == opened.st_ino;
}

bool peek_open(void)
{
    /* A forked child's copy would go on showing the parent. */
    static bool registered;
    registered = registered || pthread_atfork(NULL, NULL, peek_close) == 0;
    int fd = memory_fd < 0 ? open("/proc/self/mem", O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0 && syscall(SYS_fstat, fd, &opened) == 0)
        memory_fd = fd;
    return memory_fd >= 0;
}

void peek_close(void)
{
    int fd = atomic_exchange(&memory_fd, -1);
    if (fd >= 0 && is_ours(fd))
        close(fd);
}

bool peek_once(void *to, uintptr_t from, size_t size)
{
    return pread(memory_fd, to, size, (off_t)from) == (ssize_t)size;
}

void peek_read(struct peek *cache, void *to, uintptr_t from, size_t size)
{
    for (size_t done = 0, part; done < size; done += part) {
        size_t offset = (from + done) % PEEK_BLOCK_BYTES, block = (from + done) / PEEK_BLOCK_BYTES % PEEK_BLOCKS;
        uintptr_t start = from + done - offset;
        part = size - done < PEEK_BLOCK_BYTES - offset ? size - done : PEEK_BLOCK_BYTES - offset;
        if (!start || cache->addresses[block] != start) {
            bool is_whole = peek_once(cache->blocks[block], start, PEEK_BLOCK_BYTES);
            cache->addresses[block] = is_whole ? start : 0;
            if (!is_whole) {
                cache->failed = true;
                memset(to, 0, size);
                return;
            }
        }
        memcpy((char *)to + done, cache->blocks[block] + offset, part);
    }
}
