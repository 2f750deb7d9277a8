/* The stand-in of the CUDA driver's waiting thread. It waits in poll with a pattern in its
 * registers, so it can tell whether whoever borrowed it put everything back. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

struct state {
    uint8_t before[32 * 64], after[32 * 64];
};

#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define HIGH "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

#if defined(__x86_64__)
#include <cpuid.h>

#define WAIT(move, reg, numbers)                                                               \
    __asm__ volatile(".irp n," numbers "\n" move " \\n*64(%[state]), %%" reg "\\n\n.endr\n"    \
                     "mov $7, %%eax\nsyscall\n"                                                \
                     ".irp n," numbers "\n" move " %%" reg "\\n, 2048+\\n*64(%[state])\n.endr" \
                     : "=&a"(result), "+r"(r8), "+r"(r9), "+r"(r10)                            \
                     : [state] "b"(state), "D"(fd), "S"(1L), "d"(-1L)                          \
                     : "rcx", "r11", "memory")

static uint64_t enabled_state(void)
{
    uint32_t a, b, c, d;
    __cpuid(1, a, b, c, d);
    if (!(c & bit_OSXSAVE))
        return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return a;
}

__attribute__((noinline)) static long wait_holding(struct state *state, struct pollfd *fd)
{
    uint64_t enabled = enabled_state();
    uint32_t rounding = 0x1f80 | 0x4000, rounding_after;
    __asm__ volatile("ldmxcsr %0" : : "m"(rounding));
    long result;
    register long r8 __asm__("r8") = 8, r9 __asm__("r9") = 9, r10 __asm__("r10") = 10;
    if ((enabled & 0xe0) == 0xe0)
        WAIT("vmovdqu64", "zmm", LOW "," HIGH);
    else if (enabled & 4)
        WAIT("vmovdqu", "ymm", LOW);
    else
        WAIT("movdqu", "xmm", LOW);
    __asm__ volatile("stmxcsr %0" : "=m"(rounding_after));
    return r8 == 8 && r9 == 9 && r10 == 10 && rounding_after == rounding ? result : -EFAULT;
}
#else
__attribute__((noinline)) static long wait_holding(struct state *state, struct pollfd *fd)
{
    uint64_t rounding = 1 << 22, flags = 1 << 27, rounding_after, flags_after;
    __asm__ volatile("msr fpcr, %0\nmsr fpsr, %1" : : "r"(rounding), "r"(flags));
    register long x0 __asm__("x0") = (long)fd, x1 __asm__("x1") = 1, x2 __asm__("x2") = 0,
                     x3 __asm__("x3") = 0, x8 __asm__("x8") = 73, x9 __asm__("x9") = 9;
    __asm__ volatile(".irp n," LOW "," HIGH "\nldr q\\n, [%[state], \\n*64]\n.endr\nsvc 0\n"
                     ".irp n," LOW "," HIGH "\nstr q\\n, [%[state], 2048+\\n*64]\n.endr"
                     : "+r"(x0), "+r"(x1), "+r"(x2), "+r"(x3), "+r"(x8), "+r"(x9)
                     : [state] "r"(state)
                     : "memory", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15");
    long result = x1 == 1 && x8 == 73 && x9 == 9 ? x0 : -EFAULT;
    __asm__ volatile("mrs %0, fpcr\nmrs %1, fpsr" : "=r"(rounding_after), "=r"(flags_after));
    return rounding_after == rounding && flags_after == flags ? result : -EFAULT;
}
#endif

/* Answers each byte on pipes[0] with "y" on pipes[1] if it is intact, and aborts if not. */
void *driver_thread(void *argument)
{
    const int *pipes = argument;
    static char alternate[65536];
    static struct state state;
    stack_t stack = { .ss_sp = alternate, .ss_size = sizeof alternate };
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaltstack(&stack, NULL);
    for (size_t at = 0; at < sizeof state.before; at++)
        state.before[at] = (uint8_t)(at % 251 + 1); /* a prime, so no two registers are alike */
    memcpy(state.after, state.before, sizeof state.after);
    prctl(PR_SET_NAME, "cuda00001400006");

    for (char byte;;) {
        struct pollfd fd = { .fd = pipes[0], .events = POLLIN };
        /* A thread in read() stands for one that is never at rest in poll. */
        long result = getenv("FAKE_NO_POLL") ? 1 : wait_holding(&state, &fd);
        pthread_sigmask(SIG_SETMASK, NULL, &mask);
        sigaltstack(NULL, &stack);
        if (memcmp(state.before, state.after, sizeof state.after) || !sigismember(&mask, SIGUSR2)
            || sigismember(&mask, SIGUSR1) || stack.ss_sp != alternate)
            abort();
        if (result == -EINTR && getenv("FAKE_SIGNALS"))
            continue;
        if (result != 1 || read(pipes[0], &byte, 1) != 1 || write(pipes[1], "y", 1) != 1)
            abort();
    }
}
