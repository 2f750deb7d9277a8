// A CUDA program with no framework and no CUPTI. It takes loop.py's pause, resume and steps.
// A step is one memset, three kernels on two streams and one copy.
#include <poll.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) \
    if ((call) != cudaSuccess) exit(fprintf(stderr, "%s failed\n", #call) > 0)

constexpr int COUNT = 1 << 26;

namespace heat {
template <typename T> __global__ void diffuse(const T *in, T *out)
{
    int at = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
    out[at] = (in[at] + in[(at + 1) % COUNT] + in[(at + COUNT - 1) % COUNT]) / 3;
}
}

__global__ void add_source(float *field) { field[blockIdx.x * blockDim.x + threadIdx.x] += 1; }
extern "C" __global__ void count_step(long *steps) { ++*steps; }

int main()
{
    float *a, *b;
    long *counted, steps = 0, seen = 0;
    cudaStream_t work, side;
    CHECK(cudaMalloc(&a, COUNT * sizeof *a));
    CHECK(cudaMalloc(&b, COUNT * sizeof *b));
    CHECK(cudaMalloc(&counted, sizeof *counted));
    CHECK(cudaMemset(counted, 0, sizeof *counted));
    CHECK(cudaStreamCreate(&work));
    CHECK(cudaStreamCreate(&side));
    auto step = [&] {
        CHECK(cudaMemsetAsync(a, 0, COUNT * sizeof *a, work));
        add_source<<<COUNT / 512, 512, 0, work>>>(a);
        heat::diffuse<<<dim3(COUNT / 256 / 64, 64), 256, 0, work>>>(a, b);
        count_step<<<1, 1, 0, side>>>(counted);
        CHECK(cudaMemcpy(&seen, counted, sizeof seen, cudaMemcpyDeviceToHost));
        steps++;
    };
    step();
    setbuf(stdin, nullptr);
    setbuf(stdout, nullptr);
    puts("ready");
    char line[64];
    for (bool paused = false;;) {
        pollfd input = { 0, POLLIN, 0 };
        if (!paused && poll(&input, 1, 0) == 0) {
            step();
            continue;
        }
        if (!fgets(line, sizeof line, stdin))
            break;
        int number = 0;
        if (sscanf(line, "steps %d", &number) != 1 && strcmp(line, "time\n"))
            paused = !strcmp(line, "pause\n");
        while (number--)
            step();
        puts("done");
    }
    puts(seen == steps ? "correct" : "wrong");
    return seen != steps;
}
