/* Preloaded, it sets this node's clock off by the nanoseconds in /run/node/skew. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>

static long long skew;

__attribute__((constructor)) static void read_skew(void)
{
    FILE *file = fopen("/run/node/skew", "r");
    if (file && fscanf(file, "%lld", &skew) != 1)
        skew = 0;
    if (file)
        fclose(file);
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    static int (*real)(clockid_t, struct timespec *);
    if (!real)
        real = (int (*)(clockid_t, struct timespec *))dlsym(RTLD_NEXT, "clock_gettime");
    int status = real(clock, time);
    if (!status && clock == CLOCK_REALTIME) {
        long long ns = time->tv_sec * 1000000000LL + time->tv_nsec + skew;
        *time = (struct timespec){ ns / 1000000000, ns % 1000000000 };
    }
    return status;
}

/* The kernel stamps datagrams by the true clock. The skew is of whole seconds. */
ssize_t recvmsg(int socket, struct msghdr *message, int flags)
{
    ssize_t (*real)(int, struct msghdr *, int) =
        (ssize_t (*)(int, struct msghdr *, int))dlsym(RTLD_NEXT, "recvmsg");
    ssize_t size = real(socket, message, flags);
    for (size_t at = 0; size >= 0 && at < message->msg_controllen;) {
        struct cmsghdr *extra = (void *)((char *)message->msg_control + at);
        if (extra->cmsg_level == SOL_SOCKET && extra->cmsg_type == SCM_TIMESTAMP)
            ((struct timeval *)(void *)CMSG_DATA(extra))->tv_sec += skew / 1000000000;
        at += CMSG_ALIGN(extra->cmsg_len);
    }
    return size;
}
