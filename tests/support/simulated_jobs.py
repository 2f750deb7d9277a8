"""A simulated host feeds a simulated GPU, so that each fault has the effects that it really has."""

import random
from dataclasses import replace

from gputop.model.capture import Device
from gputop.model.trace import EventKind
from tests.support.traces import launched, trace

PINNED, PAGEABLE = (f"Memcpy HtoD ({kind} -> Device)" for kind in ("Pinned", "Pageable"))


class Job:
    """Times are in microseconds."""

    def __init__(self):
        self.events, self.host, self.free = [], 0, {}

    def launch(self, name, length, stream=7, **columns):
        start = max(self.host + 5, self.free.get(stream, 0) + 1)
        self.events += launched(
            name, self.host, start, length, **{"stream": stream, "grid": (999, 1, 1)} | columns
        )
        self.host, self.free[stream] = self.host + 20, start + length

    def wait(self):
        end = max(self.host, *self.free.values()) + 3
        self.events.append(
            (
                "cudaStreamSynchronize",
                int(self.host * 1000),
                int((end - self.host) * 1000),
                {"kind": EventKind.CALL, "stream": 1},
            )
        )
        self.host = end + 10

    def trace(self, calls=True, **info):
        recorded = trace(self.events, **{"devices": (Device(0, gpu=0, sm_count=132),)} | info)
        return recorded if calls else replace(recorded, host=None)


def training(
    batch=PINNED, copy=50, load=0, item=False, small=8, big=500, blocks=999, collective=None
):
    job = Job()
    for _ in range(12):
        if load:
            job.events.append(
                (
                    "DataLoader",
                    int(job.host * 1000),
                    load * 1000,
                    {"kind": EventKind.OPERATOR, "stream": 1},
                )
            )
            job.host += load
        job.launch(batch, copy, kind=EventKind.COPY, bytes=1 << 24)
        if batch == PAGEABLE:
            job.wait()
        for layer in range(60):
            job.launch(f"norm{layer % 3}", small)
        if collective == "hidden":
            job.free[8] = job.free[7]
            job.launch("ncclDevKernel_AllReduce", 1500, stream=8, grid=(8, 1, 1))
        for _ in range(6):
            job.launch("gemm_bwd", big, grid=(blocks, 1, 1))
        if collective == "exposed":
            job.launch("ncclDevKernel_AllReduce", 1500, grid=(8, 1, 1))
        if item:
            job.launch("Memcpy DtoH (Device -> Pinned)", 2, kind=EventKind.COPY, bytes=4)
            job.wait()
    return job


def serving(burst, kernel="attention", graphs=2):
    job, rng = Job(), random.Random(0)
    for _ in range(8):
        job.launch("prefill", 300)
        for _ in range(burst):
            job.launch(kernel, 2000, graph=1 + rng.randrange(graphs), node=1)
        job.host = job.free[7] + 40_000
    return job
