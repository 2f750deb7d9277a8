"""A small network in training, with NVTX ranges round its phases."""

import loop
import torch
from torch import nn
from torch.cuda import nvtx

model = nn.Sequential(nn.Linear(4096, 4096), nn.GELU(), nn.Linear(4096, 4096)).cuda().bfloat16()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
batch = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)


def step():
    with nvtx.range("forward"):
        loss = model(batch).square().mean()
    with nvtx.range("backward"):
        loss.backward()
    with nvtx.range("update"):
        optimizer.step()
        optimizer.zero_grad()
    with nvtx.range("log"):
        loss.item()


def check(steps):
    assert all(weight.isfinite().all() for weight in model.parameters())


loop.run(step, check)
