"""Two ranks of real NCCL on one GPU, of which rank 1 comes late to an all-reduce.

Rank 0 queues its own behind a kernel that spins by the clock, so that no kernel waits for long on
another process.
"""

import os
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from stalls import launch

RANK = int(os.environ["RANK"])
os.environ["NCCL_HOSTID"] = f"host{RANK}"  # NCCL takes one rank for each GPU of a host


def fetch_shard():
    time.sleep(15)  # is late


dist.init_process_group("nccl", timeout=timedelta(seconds=30))
total = torch.ones(1024, device="cuda")
dist.all_reduce(total)
launch("poll", 1, 0)
torch.cuda.synchronize()
if RANK:
    fetch_shard()
else:
    time.sleep(8)
    print("stalled", flush=True)
    launch("poll", 16, 7.5)
dist.all_reduce(total)
result = total[0].item()  # waits
dist.destroy_process_group()
if not RANK:
    print("correct" if result == 4 else "wrong")
