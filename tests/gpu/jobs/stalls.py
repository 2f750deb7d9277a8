"""Runs the load that each line of stdin names, for some seconds. Every kernel ends by the clock.

LOAD SECONDS
"""

import sys
import time

import cupy
import torch

KERNELS = cupy.RawModule(
    code=r"""
__device__ unsigned long long now() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}
#define KERNEL(name) extern "C" __global__ void name(volatile float *data, unsigned long long ns)
#define UNTIL_DUE for (unsigned long long end = now() + ns; now() < end;)
KERNEL(poll) { UNTIL_DUE if (threadIdx.x == 0 && data[blockIdx.x] < 0) return; }
KERNEL(multiply) {
    float x = threadIdx.x;
    UNTIL_DUE for (int n = 0; n < 4096; n++) x = x * 0.999f + 1.0f;
    data[0] = x;
}
KERNEL(hash) {
    unsigned x = threadIdx.x, y = blockIdx.x;
    UNTIL_DUE for (int n = 0; n < 4096; n++) x = (x ^ x >> 13) + y, y = (y ^ y << 7) + x;
    data[0] = x;
}
KERNEL(stream) {
    int first = blockIdx.x * blockDim.x + threadIdx.x;
    UNTIL_DUE for (int n = first; n < 1 << 27; n += gridDim.x * blockDim.x) data[n] = n;
}
"""
)
DATA = torch.zeros(1 << 27, device="cuda")
FLAGS = torch.zeros(1 << 24).pin_memory()
SMS = torch.cuda.get_device_properties(0).multi_processor_count


def launch(name, blocks, seconds, data=DATA):
    arguments = cupy.uint64(data.data_ptr()), cupy.uint64(seconds * 1e9)
    KERNELS.get_function(name)((blocks,), (512,), arguments)


def one_kernel(name, blocks, data=DATA):
    def run(seconds):
        launch(name, blocks, seconds, data)
        torch.cuda.synchronize()  # waits

    return run


def repeated(step):
    def run(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            step()
            torch.cuda.synchronize()

    return run


def leak(bytes_per_s):
    kept, began = [], time.monotonic()
    while True:
        MATRIX @ MATRIX
        while len(kept) * (24 << 20) < (time.monotonic() - began) * bytes_per_s:
            kept.append(torch.empty(24 << 20, dtype=torch.uint8, device="cuda"))
        torch.cuda.synchronize()
        time.sleep(0.01)


def train_on_varied_lengths(seconds):
    layer = torch.nn.TransformerEncoderLayer(1024, 8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 4).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        length = int(torch.randint(64, 1024, ()))
        model(torch.randn(8, length, 1024, device="cuda")).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    repeated(step)(seconds)


def load_weights(seconds):
    began, shard = time.monotonic(), torch.zeros(16 << 20)
    while (elapsed := time.monotonic() - began) < seconds:
        while len(HELD) < 5 * elapsed:
            HELD.append(shard.cuda())
        time.sleep(0.01)


def hold(gib):
    HELD.append(torch.empty(int(gib * (1 << 30)), dtype=torch.uint8, device="cuda"))


HELD = []
MATRIX = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
TINY = torch.zeros(32, device="cuda")
TINY.add_(1)
with torch.cuda.graph(GRAPH := torch.cuda.CUDAGraph()):
    for _ in range(5000):
        TINY.add_(1)
LOADS = {
    "spin-one": one_kernel("poll", 1),
    "spin-some": one_kernel("poll", 24),
    "spin-all": one_kernel("poll", SMS),
    "spin-on-host": one_kernel("poll", 16, FLAGS),  # as NCCL does over a network
    "long-narrow": one_kernel("multiply", 1),
    "long-wide": one_kernel("multiply", 2 * SMS),
    "long-integer": one_kernel("hash", 2 * SMS),
    "long-streaming": one_kernel("stream", 2 * SMS),
    "matmul": repeated(lambda: [MATRIX @ MATRIX for _ in range(200)]),
    "tiny": repeated(lambda: [TINY.add_(1) for _ in range(1000)]),
    "tiny-graph": repeated(lambda: [GRAPH.replay() for _ in range(20)]),
    "copies": repeated(
        lambda: [DATA[: 1 << 24].copy_(FLAGS, non_blocking=True) for _ in range(99)]
    ),
    "varied": train_on_varied_lengths,
    "weights": load_weights,
    "leak": leak,
    "hold": hold,
}

if __name__ == "__main__":
    print("ready", flush=True)
    for line in sys.stdin:
        load, amount = line.split()
        LOADS[load](float(amount))
        print("done", flush=True)
    print("correct")
