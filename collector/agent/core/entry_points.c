/* Starts the agent, either when a collector loads it into a running job or when the CUDA driver starts. */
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

#include "../graphs/capture_calls.h"
#include "agent.h"
#include "clock.h"
#include "thread_names.h"

#ifndef F_ADD_SEALS /* glibc before 2.27 */
#define F_ADD_SEALS 1033
#define F_SEAL_SEAL 1
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4
#endif

#define REQUEST_TIMEOUT (5000 * MS)

static pid_t started_pid;

static struct shared_memory *map_shared_memory(int fd)
{
    /* Sealed, so that nobody can shrink the file under the job's mapping. */
    if (ftruncate(fd, sizeof(struct shared_memory)) != 0
        || fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW) != 0)
        return NULL;
    void *memory = mmap(NULL, sizeof(struct shared_memory), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* Returns the new agent's memory, or NULL. */
static struct shared_memory *start_agent(void)
{
    /* One agent per process: another collector may have loaded a copy, of any version. */
    if (started_pid == getpid() || count_agent_threads())
        return NULL;
    /* Growing a file past this limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(struct shared_memory))
        return NULL;
    int fd = (int)syscall(SYS_memfd_create, SHM_MEMFD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return NULL;
    struct shared_memory *shm = map_shared_memory(fd);
    if (!shm || !agent_create(shm)) {
        if (shm)
            munmap(shm, sizeof *shm);
        close(fd);
        return NULL;
    }
    started_pid = getpid();
    shm->header.version = SHM_VERSION;
    shm->header.pid = (uint32_t)started_pid;
    shm->header.magic = SHM_MAGIC;
    return shm;
}

/* This may run on a thread borrowed from the CUDA driver, so it calls nothing of CUDA's.
 * Loaded from a file, it does nothing: NVTX loads us in processes that never use a GPU. */
__attribute__((constructor)) static void on_library_load(void)
{
    Dl_info self;
    if (dladdr((void *)on_library_load, &self) && strncmp(self.dli_fname, "/proc/", 6) == 0 && start_agent())
        agent_start_serving();
}

/* Tells `gputop run --capture`, if it is listening, that this process is starting CUDA. */
static bool announce(const char *path, char message)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return false;
    strcpy(address.sun_path, path);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    struct timeval timeout = { .tv_sec = 1 };
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    bool sent = sendto(fd, &message, 1, MSG_NOSIGNAL, (struct sockaddr *)&address, sizeof address) == 1;
    close(fd);
    return sent;
}

/* The driver calls this from cuInit, in the library that CUDA_INJECTION64_PATH names. */
__attribute__((visibility("default"))) int InitializeInjection(void)
{
    int saved_errno = errno;
    struct shared_memory *shm = start_agent();
    if (shm) {
        if (!getenv("GPUTOP_NO_LINES")) {
            capture_calls_divert(shm);
            agent_time_steps();
        }
        const char *path = getenv("GPUTOP_ANNOUNCE"), *from = getenv("GPUTOP_CAPTURE_FROM");
        bool wait_for_request = !from || unix_ns() >= strtoull(from, NULL, 10);
        /* On this thread, because CUPTI would wait on another for cuInit to return. */
        if (path && announce(path, wait_for_request ? 'H' : 'R') && wait_for_request)
            agent_begin_on_this_thread(REQUEST_TIMEOUT);
        agent_start_serving();
    }
    errno = saved_errno;
    return 1;
}
