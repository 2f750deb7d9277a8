"""Trains a tiny model while it forks, starts threads, raises, recurses and compiles code.

Its gradients are checked in every step.
"""

import contextlib
import itertools
import os
import sys
import threading
import warnings

import loop
import torch
from torch.utils.checkpoint import checkpoint

sys.setrecursionlimit(5000)
warnings.simplefilter("ignore")
counter = torch.zeros((), dtype=torch.int64, device="cuda")
layer = torch.nn.Linear(64, 64, bias=False).cuda()
batch, numbers = torch.ones(8, 64, device="cuda"), itertools.count()


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


def recurse(depth):
    return recurse(depth - 1) if depth else counter.add_(1)


def fail():
    with torch.profiler.record_function("failing"):
        counter.add_(1)
        batch @ batch


def fork():
    if not (child := os.fork()):
        os._exit(int(torch.ones(3).sum()) - 3)
    assert os.waitpid(child, 0)[1] == 0


def step():
    number = next(numbers)
    Twice.apply(checkpoint(layer, batch, use_reentrant=False)).sum().backward()
    recurse(number % 600)
    with contextlib.suppress(RuntimeError):
        fail()
    exec(compile("\n" * (number % 9) + "counter.add_(1)", f"/made/{number % 999}.py", "exec"))
    thread = threading.Thread(target=recurse, args=[3])
    thread.start()
    thread.join()
    if number % 300 == 0:
        fork()
    assert (layer.weight.grad == 16).all()
    layer.zero_grad()


def check(steps):
    assert counter.item() == 4 * steps


loop.run(step, check)
