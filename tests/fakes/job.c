/* A stand-in CUDA program. It takes one order a line on stdin and answers each with a line. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "driver.h"

void *driver_thread(void *pipes);

#define GEMM "_ZN4blas4gemmIfLi128EEEvPKT_PS1_i"
#define SOFTMAX "_Z7softmaxPfi"
#define ALL_REDUCE "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
#define ADAM "adam_step"

static _Atomic long signals;
static _Atomic uint32_t streams = 1, devices = 1;

static uint64_t launch(uint32_t kind, const char *name, uint32_t stream, uint64_t start, uint64_t ns)
{
    driver_launch(&(struct work){ .kind = kind, .name = name, .stream = stream, .start = start,
                                  .end = start + ns, .bytes = 4096 });
    return start + ns;
}

static void *train(void *unused)
{
    for (uint64_t time = driver_now();; time += 2000000) {
        while (driver_now() < time + 2000000)
            usleep(500);
        uint64_t at = launch(WORK_COPY, NULL, 7, time, 100000);
        at = launch(WORK_KERNEL, GEMM, 7, at, 600000);
        at = launch(WORK_KERNEL, SOFTMAX, 7, at + 1000, 200000);
        at = launch(WORK_KERNEL, GEMM, 7, at + 1000, 500000);
        launch(WORK_KERNEL, ADAM, 9, at + 1000, 300000);
    }
    return unused;
}

/* A rank whose step is 20 ms on every node, whatever their clocks say. It computes for this many
   ms, and all ranks leave the collective together. If negative, it first idles for that long. */
static void *rank(void *ms)
{
    const uint64_t step = 20000000, idle = (long)ms < 0 ? (uint64_t)-(long)ms * 1000000 : 0;
    struct timespec since_boot;
    uint64_t began;
    do { /* a pause between the two clocks would put this rank out of step */
        began = driver_now();
        clock_gettime(CLOCK_MONOTONIC, &since_boot);
    } while (driver_now() - began > 50000);
    for (uint64_t time = began - (uint64_t)since_boot.tv_nsec % step;; time += step) {
        while (driver_now() < time + step)
            usleep(2000);
        uint64_t at = launch(WORK_KERNEL, GEMM, 7, time + idle, (idle ? 8 : (uint64_t)ms) * 1000000);
        at = launch(WORK_KERNEL, SOFTMAX, 7, at + 1000, 1000000);
        at = launch(WORK_KERNEL, ALL_REDUCE, 7, at + 1000, time + 19000000 - at - 1000);
        launch(WORK_KERNEL, ADAM, 7, at + 1000, 900000);
    }
    return NULL;
}

static void *burst(void *count)
{
    for (long n = 0; n < (long)count; n++)
        launch(WORK_KERNEL, n % 2 ? SOFTMAX : GEMM, 7, driver_now() - 1000, 50);
    return NULL;
}

/* Launches and waits, on one stream or on several, until the job ends. */
static void *step_for_ever(void *wait)
{
    for (;; usleep(1000)) {
        for (uint32_t n = 0; n < streams; n++)
            driver_launch(&(struct work){ .kind = WORK_KERNEL, .name = GEMM, .stream = 7 + n,
                                          .device = n % devices, .start = driver_now() - 9000,
                                          .end = driver_now() - 1000 });
        driver_call(CALL_IS_CAPTURING);
        driver_call((uint32_t)(long)wait);
    }
    return NULL;
}

/* One kernel every 2 ms, from a graph if its name begins so. */
static void *repeat(void *name)
{
    for (uint32_t graph = !strncmp(name, "graph", 5);; usleep(2000))
        driver_launch(&(struct work){ .kind = WORK_KERNEL, .name = name, .stream = 7, .graph = graph,
                                      .node = graph, .start = driver_now() - 9000, .end = driver_now() - 1000 });
    return NULL;
}

/* Captures one graph after another, each for this many ms. */
static void *capture_graphs(void *ms)
{
    for (;;) {
        driver_call(CALL_BEGIN_CAPTURE);
        usleep((useconds_t)(long)ms * 1000);
        driver_call(CALL_END_CAPTURE);
        launch(WORK_KERNEL, GEMM, 7, driver_now() - 9000, 8000);
    }
    return NULL;
}

/* One kernel after another, each of which lasts for as many ms as its host sleeps. */
static void *launch_and_sleep(void *ms)
{
    for (;; usleep((useconds_t)(long)ms * 1000))
        launch(WORK_KERNEL, GEMM, 7, driver_now(), (uint64_t)ms * 1000000 + 500000);
    return NULL;
}

static void *churn(void *unused)
{
    for (;;)
        usleep(20);
    return unused;
}

static long call_in(void *library, const char *name)
{
    return ((int (*)(void))dlsym(library, name))();
}

static void on_signal(int number)
{
    (void)number;
    signals++;
}

static void *handle_events(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void hold_loader(void)
{
    dlopen("libslow.so", RTLD_NOW);
}

int main(void)
{
    int ask[2], answer[2];
    if (pipe(ask) || pipe(answer))
        return 1;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); /* for machines with Yama */
    if (!getenv("FAKE_NO_CUPTI") && !dlopen("libcupti.so.13", RTLD_NOW | RTLD_GLOBAL))
        return 1;
    void *profiler = getenv("FAKE_PROFILER") ? dlopen(getenv("FAKE_PROFILER"), RTLD_LAZY) : NULL;
    void *torch_cuda = getenv("FAKE_GRAPHS") ? dlopen("libtorch_cuda_fake.so", RTLD_LAZY) : NULL;
    if (cuInit(0))
        return 1;
    if (getenv("FAKE_EXEC") && !unsetenv("FAKE_EXEC"))
        execl("/proc/self/exe", "job", (char *)NULL);
    sigaction(SIGRTMIN, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART }, NULL);
    pthread_t driver, threads[4];
    static int pipes[2]; /* the thread outlives main */
    pipes[0] = ask[0], pipes[1] = answer[1];
    pthread_create(&driver, NULL, driver_thread, pipes);

    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        char order[32] = "", byte;
        long number = 0, result = 0;
        int length = 0;
        sscanf(line, "%31s %n%ld", order, &length, &number);
        uint64_t past = driver_now() - 1000000;
        if (!strcmp(order, "check")) {
            result = write(ask[1], "?", 1) == 1 && read(answer[0], &byte, 1) == 1;
        } else if (!strcmp(order, "train")) {
            pthread_create(threads, NULL, train, NULL);
            pthread_detach(threads[0]);
        } else if (!strcmp(order, "rank")) {
            pthread_create(threads, NULL, rank, (void *)number);
            pthread_detach(threads[0]);
        } else if (!strcmp(order, "steps") || !strcmp(order, "stream-steps")) {
            long wait = order[2] == 'e' ? CALL_DEVICE_SYNC : CALL_STREAM_SYNC;
            pthread_create(threads, NULL, step_for_ever, (void *)wait);
            pthread_detach(threads[0]);
        } else if (!strcmp(order, "churn")) {
            pthread_create(threads, NULL, churn, NULL);
        } else if (!strcmp(order, "streams")) {
            streams = (uint32_t)number;
        } else if (!strcmp(order, "await")) {
            driver_awaited_stream = (uint64_t)number;
        } else if (!strcmp(order, "import")) {
            profiler = dlopen("libprofiler-now.so", RTLD_LAZY);
        } else if (!strcmp(order, "devices")) {
            streams = devices = (uint32_t)number;
        } else if (!strcmp(order, "sync")) {
            driver_call(CALL_DEVICE_SYNC);
        } else if (!strcmp(order, "instantiate")) {
            driver_call(CALL_GRAPH_INSTANTIATE);
        } else if (!strcmp(order, "begin") || !strcmp(order, "end")) {
            driver_call(order[0] == 'b' ? CALL_BEGIN_CAPTURE : CALL_END_CAPTURE);
        } else if (!strcmp(order, "capture_begin")) {
            result = call_in(torch_cuda, order);
        } else if (!strcmp(order, "destroy")) {
            driver_call(CALL_CONTEXT_DESTROY);
        } else if (!strcmp(order, "repeat")) {
            line[strlen(line) - 1] = '\0';
            pthread_create(threads, NULL, repeat, strdup(line + length));
            pthread_detach(threads[0]);
        } else if (!strcmp(order, "counting")) {
            result = call_in(RTLD_DEFAULT, "fake_cupti_counting");
        } else if (!strcmp(order, "node")) {
            ((void (*)(void))dlsym(RTLD_DEFAULT, "fake_cupti_add_node"))();
        } else if (!strcmp(order, "finalizes")) {
            result = call_in(RTLD_DEFAULT, "fake_cupti_finalizes");
        } else if (!strncmp(order, "cupti_", 6)) {
            char name[64];
            snprintf(name, sizeof name, "fake_%s", order);
            result = call_in(RTLD_DEFAULT, name);
        } else if (!strcmp(order, "capturing") || !strcmp(order, "waits")) {
            pthread_create(threads, NULL, order[0] == 'c' ? capture_graphs : launch_and_sleep, (void *)number);
            pthread_detach(threads[0]);
        } else if (!strncmp(order, "profiler_", 9)) {
            result = call_in(profiler, order);
        } else if (!strcmp(order, "sleep")) {
            usleep((useconds_t)number * 1000);
        } else if (!strcmp(order, "exit")) {
            exit((int)number);
        } else if (!strcmp(order, "context")) {
            pthread_create(threads, NULL, handle_events, NULL);
            pthread_setname_np(threads[0], "cuda-EvtHandlr");
            pthread_detach(threads[0]);
        } else if (!strcmp(order, "nvml")) {
            result = dlopen("./nvml/libnvidia-ml.so.1", RTLD_NOW) != NULL;
        } else if (!strcmp(order, "rename")) {
            pthread_setname_np(driver, "job");
        } else if (!strcmp(order, "burst")) {
            burst((void *)number);
        } else if (!strcmp(order, "threads")) {
            for (int n = 0; n < 4; n++)
                pthread_create(threads + n, NULL, burst, (void *)number);
            for (int n = 0; n < 4; n++)
                pthread_join(threads[n], NULL);
        } else if (!strcmp(order, "named")) {
            line[strlen(line) - 1] = '\0';
            launch(WORK_KERNEL, strdup(line + length), 7, past, 1000);
        } else if (!strcmp(order, "long")) {
            launch(WORK_KERNEL, GEMM, 7, driver_now(), (uint64_t)number * 1000000);
        } else if (!strcmp(order, "memory")) {
            launch(WORK_COPY, NULL, 7, past, 1000);
            launch(WORK_MEMSET, NULL, 8, past + 2000, 1000);
            launch(WORK_PEER_COPY, NULL, 9, past + 4000, 1000);
        } else if (!strcmp(order, "graph")) {
            for (uint64_t n = 0; n < (uint64_t)number * 3; n++)
                driver_launch(&(struct work){
                    .kind = WORK_KERNEL, .name = n % 3 ? GEMM : SOFTMAX, .stream = 7, .graph = 5,
                    .node = (4ULL << 32) + n % 3, .start = past + n * 4000,
                    .end = past + n * 4000 + 1000 * (n % 3 + 1) });
        } else if (!strcmp(order, "new-graph")) {
            static uint32_t graph = 5;
            graph++;
            for (uint64_t n = 0; n < (uint64_t)number; n++)
                driver_launch(&(struct work){
                    .kind = WORK_KERNEL, .name = GEMM, .stream = 7, .graph = graph,
                    .node = ((uint64_t)graph << 32) + n, .start = past + n * 100,
                    .end = past + n * 100 + 50 });
        } else if (!strcmp(order, "subscribed")) {
            result = call_in(RTLD_DEFAULT, "fake_cupti_subscribed");
        } else if (!strcmp(order, "signal")) {
            for (long n = 0; n < number; n++, usleep(100))
                pthread_kill(driver, SIGRTMIN);
        } else if (!strcmp(order, "signals")) {
            result = signals;
        } else if (!strcmp(order, "fork")) {
            int status;
            if (fork() == 0)
                exit(0);
            result = wait(&status) > 0 && status == 0;
        } else if (!strcmp(order, "loader")) {
            hold_loader();
        } else if (!strcmp(order, "exec")) {
            execlp("cat", "cat", (char *)NULL);
        } else {
            return 2;
        }
        printf("%ld\n", result);
        fflush(stdout);
    }
    return 0;
}
