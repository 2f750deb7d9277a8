// A job with a profiler of its own, which finds the CUPTI in RECORDER_CUPTI by dlsym and records
// without subscribing. It registers its callbacks once, with a clock of 3 ticks a nanosecond.
// Orders: `record`; `steps N`, which launches N kernels of 200 us; and `stop`, which gives the
// number of kernels that the profiler saw.
#include <dlfcn.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call) \
    if (int error = (call)) fprintf(stderr, "%s failed: %d\n", #call, error), _exit(1)

enum { KIND_RUNTIME = 5, KIND_KERNEL = 10, FLUSH_FORCED = 1 };
static void *library;
static std::atomic<long> kernels, buffers;

template <typename... Arguments> static int cupti(const char *name, Arguments... arguments)
{
    return ((int (*)(Arguments...))dlsym(library, name))(arguments...);
}

__global__ void spin(unsigned long long ns)
{
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < ns);
}

static uint64_t ticks()
{
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return 3 * (time.tv_sec * 1000000000ull + time.tv_nsec);
}

static void lend(uint8_t **buffer, size_t *size, size_t *max_records)
{
    *buffer = (uint8_t *)malloc(*size = 1 << 20);
    *max_records = 0;
    buffers++;
}

static void take(void *, uint32_t, uint8_t *buffer, size_t, size_t used)
{
    for (uint8_t *record = nullptr; !cupti("cuptiActivityGetNextRecord", buffer, used, &record);)
        kernels += *(uint32_t *)record == KIND_KERNEL;
    free(buffer);
    buffers--;
}

int main()
{
    library = dlopen(getenv("RECORDER_CUPTI"), RTLD_NOW);
    spin<<<1, 1>>>(1);
    CHECK(cudaDeviceSynchronize());
    setbuf(stdout, nullptr);
    puts("ready");
    bool registered = false;
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        if (!strcmp(line, "stop\n")) {
            CHECK(cupti("cuptiActivityDisable", KIND_KERNEL));
            CHECK(cupti("cuptiActivityDisable", KIND_RUNTIME));
            CHECK(cupti("cuptiActivityFlushAll", FLUSH_FORCED));
            printf("%ld\n", kernels.exchange(0));
            continue;
        }
        if (!strcmp(line, "record\n")) {
            if (!registered) {
                CHECK(cupti("cuptiActivityRegisterTimestampCallback", ticks));
                CHECK(cupti("cuptiActivityRegisterCallbacks", lend, take));
            }
            registered = true;
            CHECK(cupti("cuptiActivityEnable", KIND_KERNEL));
            CHECK(cupti("cuptiActivityEnable", KIND_RUNTIME));
        }
        int count = 0;
        for (sscanf(line, "steps %d", &count); count > 0; count--)
            spin<<<1, 1>>>(200000);
        CHECK(cudaDeviceSynchronize());
        puts("done");
    }
    puts(buffers ? "a buffer went astray" : "correct");
    return buffers != 0;
}
