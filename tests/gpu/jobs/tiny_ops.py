"""A launch-bound loop of 60 tiny kernels. With --graph they are replayed as a CUDA graph."""

import sys

import loop
import torch

x = torch.zeros(4096, dtype=torch.int64, device="cuda")


def kernels():
    for _ in range(19):
        x.add_(3)
        x.neg_()
        x.abs_()
    x.sub_(56)
    x.clamp_(min=0)
    x.mul_(1)


launch = kernels
if "--graph" in sys.argv:
    kernels()
    x.zero_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernels()
    launch = graph.replay


def step():
    launch()
    torch.cuda.synchronize()


def check(steps):
    assert (x == steps).all()


loop.run(step, check)
