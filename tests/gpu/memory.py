"""Reads how much memory a test job uses."""

import time
from pathlib import Path

from tests.fakes.machine import wait_for
from tests.gpu.commands import gputop_json


def host_kib(job):
    job.order("time")  # which forgets the step times
    status = Path(f"/proc/{job.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in status if line.startswith(("RssAnon", "RssShmem")))


def memory(job):
    """Return the KiB that the job uses on the host, and on the GPU."""

    def gpu_bytes():  # now and then a sample has no figure for it
        time.sleep(0.1)
        (process,) = gputop_json("--once", "-p", job.pid)["processes"]
        return process["gpu_memory_bytes"]

    on_gpu = wait_for(gpu_bytes)
    return host_kib(job), on_gpu >> 10
