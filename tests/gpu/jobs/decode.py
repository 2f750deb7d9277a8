"""A decoder's step, replayed as a CUDA graph.

With --rebuild each step builds its graph anew; with --queue the host runs far ahead of the GPU.
"""

import sys

import loop
import torch
from torch.nn import functional

WIDTH, LAYERS = 4096, 16
REPLAYS = 300 if "--queue" in sys.argv else 1


def weights(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16) / 64


layers = [(weights(WIDTH, WIDTH), weights(WIDTH * 6, WIDTH), weights(WIDTH, WIDTH * 3))] * LAYERS
cache = weights(8, 32, 1024, 128)
token = weights(8, WIDTH)
counter = torch.zeros((), dtype=torch.int64, device="cuda")


def forward():
    x = token
    for project, up, down in layers:
        query = functional.linear(functional.rms_norm(x, (WIDTH,)), project).view(8, 32, 1, 128)
        x = x + functional.scaled_dot_product_attention(query, cache, cache).reshape(8, WIDTH)
        gate, value = functional.linear(functional.rms_norm(x, (WIDTH,)), up).chunk(2, -1)
        x = x + functional.linear(functional.silu(gate) * value, down)
    counter.add_(1)
    return x


def build():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = forward()
    return graph, output


expected = forward()
counter.zero_()
graph, output = build()


def step():
    global graph, output
    if "--rebuild" in sys.argv:
        graph, output = build()
    for _ in range(REPLAYS):
        graph.replay()
    torch.cuda.synchronize()


def check(steps):
    assert counter.item() == steps * REPLAYS
    # About one run in a hundred rounds differently, by up to 2.4% of the largest value.
    assert (output - expected).abs().max() < 0.05 * expected.abs().max()


loop.run(step, check)
