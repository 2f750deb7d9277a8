"""A launch-bound loop of 60 tiny kernels.

With --graph they are replayed as a CUDA graph; with --threads three more threads launch and wait.
With --allocating each kernel makes a new tensor, as in a model's code, and takes longer to launch.
"""

import sys
import threading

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


def allocating():
    y = x
    for _ in range(19):
        y = (y + 3).neg().abs()
    torch.mul((y - 56).clamp(min=0), 1, out=x)


launch = allocating if "--allocating" in sys.argv else kernels
if "--graph" in sys.argv:
    kernels()
    x.zero_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernels()
    launch = graph.replay


def step():
    if others:
        turns.release(len(others))
    launch()
    torch.cuda.synchronize()


def count_aside(results):
    y, count = torch.zeros(64, dtype=torch.int64, device="cuda"), 0
    while turns.acquire() and not ending:
        for _ in range(10):
            y.add_(1)
        count += 10
        assert y[0].item() == count
    results.append(bool((y == count).all()))


turns, ending, results = threading.Semaphore(0), False, []
others = [
    threading.Thread(target=count_aside, args=[results])
    for _ in range(3 * ("--threads" in sys.argv))
]
for thread in others:
    thread.start()


def check(steps):
    global ending
    ending = True
    turns.release(len(others) + 1)
    for thread in others:
        thread.join()
    assert results == [True] * len(others)
    assert (x == steps).all()


loop.run(step, check)
