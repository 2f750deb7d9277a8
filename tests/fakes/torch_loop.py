"""A real PyTorch loop on the CPU. It takes an order a line, and answers each between steps."""

import itertools
import queue
import sys
import threading
import time

import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
batch = torch.randn(32, 64)
orders = queue.SimpleQueue()
work = sys.argv[1]
profile = None
if work == "train":  # an optimizer imports torch._dynamo, which takes seconds
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
steps = itertools.count()


def read():
    for line in sys.stdin:
        orders.put(line.strip())
    orders.put("exit")


threading.Thread(target=read, daemon=True).start()
while work != "exit":
    if work != "idle":
        loss = model(batch).square().mean()
    if work == "train":
        loss.backward()
        with torch.profiler.record_function(f"number {next(steps)}"):
            pass
        optimizer.step()
        optimizer.zero_grad()
    time.sleep(0.02)
    if orders.empty():
        continue
    order = orders.get()
    if order == "profile":
        (profile := torch.profiler.profile()).__enter__()
    elif order == "unprofile":
        profile.__exit__(None, None, None)
    elif order != "check":
        work = order
    print(1, flush=True)
