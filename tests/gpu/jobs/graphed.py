"""Work that is captured as a CUDA graph, run as the argument says.

both runs a training step eagerly and then as a graph. It has a second stream, a copy and a Triton
kernel. compiled trains with torch.compile's graphs. building makes a long graph in every step.
"""

import sys

import loop
import torch
import triton
import triton.language as tl
from torch import nn

MODE = sys.argv[1]
model = nn.Sequential(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512), nn.LayerNorm(512))
model.cuda()
batch, spare = torch.randn(2, 1024, 512, device="cuda")
counter = torch.zeros(1, dtype=torch.int64, device="cuda")
side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
network = torch.compile(model, mode="reduce-overhead") if MODE == "compiled" else model


@triton.jit
def count(address):
    tl.store(address, tl.load(address) + 1)


def train():
    model.zero_grad()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        spare.copy_(batch)
        spare.sin_()
    output = network(batch)
    count[(1,)](counter)
    loss = output.square().mean()
    loss.backward()
    torch.cuda.current_stream().wait_stream(side)


def build_long_graph():
    graph.reset()
    with torch.cuda.stream(side):
        graph.capture_begin()
        for _ in range(5000):
            counter.add_(0)
        counter.add_(1)
        graph.capture_end()


def step():
    if MODE == "building":
        build_long_graph()
    else:
        train()
    if MODE != "compiled":
        graph.replay()
    torch.cuda.synchronize()


def check(steps):
    assert counter.item() == steps * (2 if MODE == "both" else 1)


if MODE == "both":
    with torch.cuda.stream(torch.cuda.Stream()):
        train()
    torch.cuda.synchronize()
    counter.zero_()
    with torch.cuda.graph(graph):
        train()
loop.run(step, check)
