"""Kernels whose bounds are known. With a number, it runs that many steps and ends."""

import sys

import loop
import torch

GIB = 1 << 30
x = torch.ones(GIB // 4, device="cuda")
y, z = torch.empty_like(x), torch.empty_like(x)
a = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
h, f = a[:4096].half(), a[:2048, :2048].float()
small = torch.zeros(64, device="cuda", dtype=torch.int64)


def step():
    global results
    results = x.sum(), torch.sin(x, out=z)[-1], torch.add(x, 1, out=y)[-1], a @ a, h @ h.T, f @ f
    small.add_(1)
    torch.cuda.synchronize()


def check(steps):
    assert small[0].item() == steps + 1
    assert all(map(torch.equal, results, expected))


step()
expected = [each.clone() for each in results]
if sys.argv[1:]:
    for _ in range(int(sys.argv[1])):
        step()
    check(int(sys.argv[1]))
    print("correct")
else:
    loop.run(step, check)
