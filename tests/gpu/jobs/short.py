"""A script too short to attach to: 50 steps of two kernels, each in an NVTX range.

With a number, it goes on for that many seconds.
"""

import sys
import time

import torch

x = torch.ones(1 << 24, device="cuda")
end = time.monotonic() + float(sys.argv[1]) if sys.argv[1:] else 0
steps = 0
while steps < 50 or time.monotonic() < end:
    with torch.cuda.nvtx.range("step"):
        with torch.cuda.nvtx.range("forward"):
            x.sin_()
        x.cos_()
        if end:
            torch.cuda.synchronize()
    steps += 1
print("finished")  # with kernels still queued
