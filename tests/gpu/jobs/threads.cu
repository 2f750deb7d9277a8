// Threads that launch at once, and count on the GPU what they launched. It takes loop.py's pause
// and resume, and the orders in main. The argument chooses the work:
//   shared   four threads on one stream, each waiting for that stream
//   single   one such thread
//   dormant  the same, with a graph that it launches only when ordered to
//   rapid    one thread that never pauses
//   crowded  the same with no pause, which keeps CUPTI from attaching for seconds
//   streams  four threads on a stream each, waiting for the whole device
//   graphs   four threads, each replaying a graph
//   replayed one such thread
//   mixed    two threads replaying graphs, one launching singly, and one capturing graphs
//   wide     one thread replaying a graph of 2,000 kernels in eight branches
//   fresh    one thread instantiating a graph of 150 kernels for each launch
//   updated  the same, but updating one instance, as llama.cpp does
//   captured one thread capturing such a graph from its stream for each launch
//   captured-full  the same for 150 ms each time, behind kernels that keep the GPU full
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) \
    if (cudaError_t error = (call)) fprintf(stderr, "%s failed: %d\n", #call, error), _exit(1)

typedef unsigned long long count_t;

__global__ void count(count_t *total) { atomicAdd(total, 1); }

__global__ void spin(count_t ns)
{
    count_t start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < ns);
}

static const char *work;
static count_t *total, launched;
static cudaStream_t streams[5];
static cudaGraphExec_t graphs[5];
static cudaEvent_t queued;
static volatile int paused, ending, working;

static bool is(const char *name) { return !strcmp(work, name); }

static cudaGraph_t describe(int branches, int length)
{
    cudaGraph_t graph;
    void *arguments[] = { &total };
    cudaKernelNodeParams kernel = { (void *)count, dim3(1), dim3(1), 0, arguments, nullptr };
    CHECK(cudaGraphCreate(&graph, 0));
    while (branches--) {
        cudaGraphNode_t last = nullptr, next;
        for (int n = 0; n < length; n++, last = next)
            CHECK(cudaGraphAddKernelNode(&next, graph, &last, n > 0, &kernel));
    }
    return graph;
}

static cudaGraphExec_t build(int branches, int length)
{
    cudaGraph_t graph = describe(branches, length);
    cudaGraphExec_t built;
    CHECK(cudaGraphInstantiate(&built, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return built;
}

static bool captures() { return is("captured") || is("captured-full"); }
static bool one_large_graph() { return is("wide") || is("fresh") || is("updated") || captures(); }
static bool replays() { return is("graphs") || is("replayed") || one_large_graph(); }
static bool paces_one_thread() { return is("single") || is("dormant"); }
static int step_kernels() { return is("wide") ? 2000 : one_large_graph() ? 150 : 20; }

static void step(long thread)
{
    cudaStream_t stream = streams[is("shared") || is("crowded") ? 0 : thread];
    if (is("fresh")) {
        CHECK(cudaGraphExecDestroy(graphs[thread]));
        graphs[thread] = build(1, step_kernels());
    } else if (is("updated")) {
        cudaGraph_t graph = describe(1, step_kernels());
        cudaGraphExecUpdateResultInfo result;
        CHECK(cudaGraphExecUpdate(graphs[thread], graph, &result));
        CHECK(cudaGraphDestroy(graph));
    }
    if (is("captured-full")) {
        CHECK(cudaEventRecord(queued, streams[1]));
        spin<<<1, 1, 0, streams[1]>>>(300000000);
    }
    if (captures() || (is("mixed") && thread == 3)) {
        cudaGraph_t graph;
        if (is("mixed"))
            usleep(700000);
        auto mode = captures() ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeThreadLocal;
        CHECK(cudaStreamBeginCapture(stream, mode));
        for (int n = 0; n < step_kernels(); n++) {
            count<<<1, 1, 0, stream>>>(total);
            if (is("mixed") || is("captured-full"))
                usleep(1000);
        }
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphExecDestroy(graphs[thread]));
        CHECK(cudaGraphInstantiate(graphs + thread, graph, 0));
        CHECK(cudaGraphDestroy(graph));
    }
    if (replays() || (is("mixed") && thread)) {
        CHECK(cudaGraphLaunch(graphs[thread], stream));
    } else {
        for (int n = 0; n < 20; n++)
            count<<<1, 1, 0, stream>>>(total);
    }
    __sync_fetch_and_add(&launched, step_kernels());
    if (is("captured-full")) // with the last long kernel still running
        CHECK(cudaEventSynchronize(queued));
    CHECK(is("streams") ? cudaDeviceSynchronize() : cudaStreamSynchronize(stream));
}

static void *run(void *thread)
{
    while (!ending) {
        __sync_fetch_and_add(&working, 1);
        bool resting = paused;
        if (!resting)
            step((long)thread);
        __sync_fetch_and_sub(&working, 1);
        if (resting || is("mixed") || is("shared") || paces_one_thread())
            usleep(resting ? 2000 : 1000);
    }
    return nullptr;
}

int main(int, char **arguments)
{
    work = arguments[1];
    CHECK(cudaMalloc(&total, sizeof *total));
    CHECK(cudaMemset(total, 0, sizeof *total));
    for (int n = 0; n < 5; n++) {
        CHECK(cudaStreamCreateWithFlags(streams + n, cudaStreamNonBlocking));
        if (replays() || is("mixed") || is("dormant"))
            graphs[n] = n ? build(1, 20) : is("wide") ? build(8, 250) : build(1, step_kernels());
    }
    CHECK(cudaEventCreate(&queued));
    spin<<<1, 1>>>(1);
    CHECK(cudaDeviceSynchronize());
    pthread_t threads[4];
    long thread_count = one_large_graph() || paces_one_thread() || is("replayed") || is("rapid") ? 1 : 4;
    for (long n = 0; n < thread_count; n++)
        pthread_create(threads + n, nullptr, run, (void *)n);
    setbuf(stdout, nullptr);
    puts("ready");

    cudaStream_t own = streams[4];
    for (char line[64]; fgets(line, sizeof line, stdin); puts("done")) {
        if (!strcmp(line, "pause\n") || !strcmp(line, "resume\n")) {
            for (paused = line[0] == 'p', __sync_synchronize(); paused && working;)
                usleep(100);
        } else if (!strcmp(line, "graph\n")) { // one that was built before any capture
            CHECK(cudaGraphLaunch(graphs[4], own));
            CHECK(cudaStreamSynchronize(own));
            __sync_fetch_and_add(&launched, 20);
        } else if (!strcmp(line, "begin\n")) {
            CHECK(cudaStreamBeginCapture(own, cudaStreamCaptureModeRelaxed));
            count<<<1, 1, 0, own>>>(total);
        } else if (!strcmp(line, "end\n")) {
            cudaGraph_t graph;
            cudaGraphExec_t built;
            CHECK(cudaStreamEndCapture(own, &graph));
            CHECK(cudaGraphInstantiate(&built, graph, 0));
            CHECK(cudaGraphLaunch(built, own));
            CHECK(cudaStreamSynchronize(own));
            __sync_fetch_and_add(&launched, 1);
        } else if (!strncmp(line, "spin ", 5)) { // for so many seconds
            // atoi would need glibc 2.38, and one test may run this program on an older one.
            spin<<<1, 1, 0, own>>>(atof(line + 5) * 1e9);
        } else if (!strcmp(line, "stall\n")) { // ahead of the first thread's work
            spin<<<1, 1, 0, streams[0]>>>(2500000000);
        } else if (!strcmp(line, "wait\n")) {
            CHECK(cudaStreamSynchronize(own));
        } else if (!strcmp(line, "fork\n")) {
            if (fork() == 0)
                _exit(0);
            wait(nullptr);
        } else if (!strcmp(line, "exec\n")) {
            execlp("echo", "echo", "correct", nullptr);
        }
    }
    ending = 1;
    for (long n = 0; n < thread_count; n++)
        pthread_join(threads[n], nullptr);
    count_t counted;
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpy(&counted, total, sizeof counted, cudaMemcpyDeviceToHost));
    puts(counted == launched ? "correct" : "wrong");
    return counted != launched;
}
