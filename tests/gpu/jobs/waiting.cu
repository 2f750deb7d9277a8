// A job with a kernel that waits for the job's own next launch, and gives up after 8 s.
// Another thread launches all the while, and times its calls. The argument chooses how:
//   waiting          tiny kernels
//   waiting-loaded   kernels that load the GPU's memory
//   waiting-graphs   tiny kernels, in a job that once built a graph
//   waiting-context  tiny kernels, in a context that the job made itself
// Orders: `wait` launches the kernel, and `release` lets it go. `repeat MS` does both in turns, that
// many ms apart, until `release`. `stall` gives the longest call so far, in ms.
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>

#define CHECK(call) \
    if (int error = (call)) fprintf(stderr, "%s failed: %d\n", #call, error), _exit(1)

constexpr int COUNT = 1 << 28;
struct flags { int released, gave_up; };

__device__ unsigned long long now()
{
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

__global__ void wait_for_host(volatile flags *shared, int turn)
{
    for (auto start = now(); shared->released < turn && !shared->gave_up;)
        if (now() - start > 8000000000ull)
            shared->gave_up = 1;
}

__global__ void release(flags *shared, int turn) { shared->released = turn; }
__global__ void add(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

static flags *shared;
static float *values;
static cudaStream_t waiting, releasing, working;
static CUcontext context;
static std::atomic<int> paused, ending, repeat_ms, longest_us, turn;
static int blocks;

template <typename... Arguments> static int call_driver(const char *name, Arguments... arguments)
{
    return ((int (*)(Arguments...))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
}

template <typename Call> static void timed(Call call)
{
    auto began = std::chrono::steady_clock::now();
    call();
    int us = (std::chrono::steady_clock::now() - began) / std::chrono::microseconds(1);
    longest_us = std::max<int>(longest_us, us);
}

static void start_waiting() { timed([] { wait_for_host<<<1, 1, 0, waiting>>>(shared, ++turn); }); }

static void stop_waiting()
{
    timed([] { release<<<1, 1, 0, releasing>>>(shared, turn); });
    CHECK(cudaStreamSynchronize(waiting));
}

static void work()
{
    CHECK(call_driver("cuCtxSetCurrent", context));
    while (!ending) {
        if (int ms = repeat_ms) {
            start_waiting();
            usleep(ms * 1000);
            stop_waiting();
        } else if (!paused) {
            timed([] {
                add<<<blocks, 256, 0, working>>>(values);
                CHECK(cudaStreamSynchronize(working));
            });
        }
        usleep(100);
    }
}

int main(int, char **arguments)
{
    if (strstr(arguments[1], "context")) {
        CHECK(call_driver("cuInit", 0));
        CHECK(call_driver("cuCtxCreate_v2", &context, 0, 0));
    }
    blocks = strstr(arguments[1], "loaded") ? COUNT / 256 : 1;
    CHECK(cudaMalloc(&shared, sizeof *shared));
    CHECK(cudaMalloc(&values, blocks * 256 * sizeof *values));
    CHECK(cudaMemset(shared, 0, sizeof *shared));
    CHECK(call_driver("cuCtxGetCurrent", &context));
    for (cudaStream_t *stream : { &waiting, &releasing, &working })
        CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
    if (cudaGraph_t graph; strstr(arguments[1], "graphs"))
        CHECK(cudaGraphCreate(&graph, 0));
    // Loading a kernel waits for those that are running, so each is loaded now.
    release<<<1, 1>>>(shared, 0);
    wait_for_host<<<1, 1>>>(shared, 0);
    add<<<1, 1>>>(values);
    CHECK(cudaDeviceSynchronize());
    std::thread worker(work);
    setbuf(stdout, nullptr);
    puts("ready");

    for (char line[64]; fgets(line, sizeof line, stdin);) {
        if (!strcmp(line, "stall\n")) {
            printf("%.1f\n", longest_us.exchange(0) / 1000.0);
            continue;
        }
        if (int ms; sscanf(line, "repeat %d", &ms) == 1)
            repeat_ms = ms;
        else if (!strcmp(line, "wait\n"))
            start_waiting();
        else if (strcmp(line, "release\n"))
            paused = line[0] == 'p';
        else if (int ms = repeat_ms.exchange(0))
            usleep(ms * 2000);
        else
            stop_waiting();
        puts("done");
    }
    ending = 1;
    worker.join();
    flags seen;
    CHECK(cudaMemcpy(&seen, shared, sizeof seen, cudaMemcpyDeviceToHost));
    puts(seen.gave_up ? "a kernel gave up waiting" : "correct");
    return seen.gave_up;
}
