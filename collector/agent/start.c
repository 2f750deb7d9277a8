/* The two ways in: loaded into a running job by a collector, or by the CUDA driver as it starts. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/memfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "agent.h"
#include "clock.h"
#include "threads.h"

#ifndef F_ADD_SEALS /* glibc before 2.27 */
#define F_ADD_SEALS 1033
#define F_SEAL_SEAL 1
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4
#endif

#define HOLD (5000 * MS)

static pid_t started_in;

static struct link *map_link(int fd)
{
    /* Sealed, so that nobody can shrink the file under the job's mapping. */
    if (ftruncate(fd, sizeof(struct link)) != 0
        || fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW) != 0)
        return NULL;
    void *memory = mmap(NULL, sizeof(struct link), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static bool start(void)
{
    /* Two collectors may each load a copy, or one may find an older release's. */
    if (started_in == getpid() || threads_of_ours())
        return false;
    /* Growing a file past this limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(struct link))
        return false;
    int fd = (int)syscall(SYS_memfd_create, LINK_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return false;
    struct link *link = map_link(fd);
    if (!link || !agent_create(link)) {
        if (link)
            munmap(link, sizeof *link);
        close(fd);
        return false;
    }
    started_in = getpid();
    link->header.version = LINK_VERSION;
    link->header.pid = (uint32_t)started_in;
    link->header.magic = LINK_MAGIC;
    return true;
}

/* This may run on a thread borrowed from the CUDA driver, so it calls nothing of CUDA's.
 * Loaded from a file, it does nothing: NVTX loads us in processes that never use a GPU. */
__attribute__((constructor)) static void loaded(void)
{
    Dl_info self;
    if (dladdr((void *)loaded, &self) && strncmp(self.dli_fname, "/proc/", 6) == 0 && start())
        agent_go();
}

/* Tell `gputop run --capture`, if it is there, that this process is starting CUDA. */
static bool announce(const char *path, char word)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return false;
    strcpy(address.sun_path, path);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    struct timeval patience = { .tv_sec = 1 };
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    bool sent = sendto(fd, &word, 1, MSG_NOSIGNAL, (struct sockaddr *)&address, sizeof address) == 1;
    close(fd);
    return sent;
}

/* The driver calls this from cuInit, in the library that CUDA_INJECTION64_PATH names. */
__attribute__((visibility("default"))) int InitializeInjection(void)
{
    int before = errno;
    if (start()) {
        const char *path = getenv("GPUTOP_ANNOUNCE"), *from = getenv("GPUTOP_CAPTURE_FROM");
        bool hold = !from || unix_time() >= strtoull(from, NULL, 10);
        /* On this thread, because CUPTI would wait on another for cuInit to return. */
        if (path && announce(path, hold ? 'H' : 'R') && hold)
            agent_begin_here(HOLD);
        agent_go();
    }
    errno = before;
    return 1;
}
